#include "models/training/planner/plan.h"

#include "core/number.h"

static PlannerInput setting_of(const TrainPlan *plan, const TrainJob *job, int stage)
{
    return (PlannerInput){.recipe = &job->recipe,
                          .stage = &job->recipe.curriculum.stages[stage],
                          .model = &job->model,
                          .numerics = plan->numerics,
                          .resources = &plan->resources};
}

/* An earlier stage that would get the same plan, or -1. */
static int twin_find(const Recipe *recipe, const CurriculumStage *stage)
{
    ParallelConfig parallel = recipe_parallel(recipe, stage);
    for (const CurriculumStage *other = recipe->curriculum.stages; other < stage; other++) {
        ParallelConfig others = recipe_parallel(recipe, other);
        if (other->sequence_length == stage->sequence_length && other->encoder_length == stage->encoder_length &&
            other->batch_size == stage->batch_size && !fields_first_difference(parallel_fields, &parallel, &others))
            return (int)(other - recipe->curriculum.stages);
    }
    return -1;
}

bool train_plan_create(Pool *pool, const World *world, const TrainJob *job, Numerics numerics, TrainResources resources,
                       TrainPlan *plan, Error *error)
{
    int count = job->recipe.curriculum.count;
    *plan = (TrainPlan){resources, numerics, POOL_NEW(pool, CurriculumStagePlan, count)};
    plan->peak_stage = plan->stages;
    for (int i = 0; i < count; i++) {
        PlannerInput setting = setting_of(plan, job, i);
        int twin = twin_find(&job->recipe, setting.stage);
        if (twin >= 0)
            plan->stages[i] = plan->stages[twin];
        else if (!layout_search(pool, world, &setting, &plan->stages[i], error))
            return false;
        if (plan->stages[i].peak_bytes > plan->peak_stage->peak_bytes)
            plan->peak_stage = &plan->stages[i];
    }
    return true;
}

void train_plan_estimate_times(TrainPlan *plan, const TrainJob *job)
{
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        Pool pool = {0};
        PlannerInput setting = setting_of(plan, job, i);
        plan->stages[i].time = cost_model_step_time(&(UnitCostCache){&pool, &setting}, &plan->stages[i].layout);
        pool_free(&pool);
    }
}

bool train_plan_check_fits(const TrainPlan *plan, const TrainJob *job, Error *error)
{
    if (train_plan_fits(plan))
        return true;
    const CurriculumStage *stage = &job->recipe.curriculum.stages[plan->peak_stage - plan->stages];
    ParallelConfig asked = recipe_parallel(&job->recipe, stage);
    MeshShape ranks = asked.mesh;
    const char *remedy = asked.shard == SHARD_ZERO1 || asked.activation_checkpointing == ACTIVATION_CHECKPOINT_NONE ||
                                 asked.micro_batch_size > 1
                             ? "set parallel.shard, recompute and micro_batch to auto, "
                         : plan->resources.world_size > 1 && (ranks.tensor || ranks.pipeline || ranks.context)
                             ? "set parallel.tensor, pipeline and context to auto, "
                             : "";
    error_set(error, ERROR_INPUT,
              "the run does not fit in memory: a rank needs %s and has %s; %suse more hosts, or a smaller model or "
              "sequence_length",
              number_format_size(plan->peak_stage->peak_bytes).text, number_format_size(plan->resources.memory).text,
              remedy);
    recipe_locate_parallel_error(&job->recipe, stage, NULL, error);
    return false;
}
