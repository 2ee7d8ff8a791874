/* Runs the layout search for each curriculum stage. */
#include "models/training/planner/plan.h"

#include "core/number.h"

static PlannerInput planner_input(const TrainPlan *plan, const TrainJob *job, int stage)
{
    return (PlannerInput){.recipe = &job->recipe,
                          .stage = &job->recipe.curriculum.stages[stage],
                          .model = &job->model,
                          .numerics = plan->numerics,
                          .resources = &plan->resources};
}

/* Returns an earlier stage that would get the same plan, or -1. */
static int same_plan_find(const Recipe *recipe, const CurriculumStage *stage)
{
    ParallelConfig parallel = recipe_parallel(recipe, stage);
    for (const CurriculumStage *other = recipe->curriculum.stages; other < stage; other++) {
        ParallelConfig other_parallel = recipe_parallel(recipe, other);
        if (other->sequence_length == stage->sequence_length && other->encoder_length == stage->encoder_length &&
            other->batch_size == stage->batch_size &&
            !fields_first_difference(parallel_fields, &parallel, &other_parallel))
            return (int)(other - recipe->curriculum.stages);
    }
    return -1;
}

bool train_plan_create(Pool *pool, const World *world, const TrainJob *job, Numerics numerics, TrainResources resources,
                       TrainPlan *plan, Error *error)
{
    int count = job->recipe.curriculum.count;
    *plan =
        (TrainPlan){.resources = resources, .numerics = numerics, .stages = POOL_NEW(pool, CurriculumStagePlan, count)};
    plan->peak_stage = plan->stages;
    for (int i = 0; i < count; i++) {
        PlannerInput input = planner_input(plan, job, i);
        int earlier = same_plan_find(&job->recipe, input.stage);
        if (earlier >= 0)
            plan->stages[i] = plan->stages[earlier];
        else if (!layout_search(pool, world, &input, &plan->stages[i], error))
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
        PlannerInput input = planner_input(plan, job, i);
        UnitCostCache cache = {.pool = &pool, .input = &input};
        plan->stages[i].time = cost_model_step_time(&cache, &plan->stages[i].layout);
        pool_free(&pool);
    }
}

/* Returns advice on the keys with which the recipe keeps the planner from saving memory, or an empty string. */
static const char *memory_advice(ParallelConfig asked, int world_size)
{
    if (asked.shard == SHARD_ZERO1 || asked.activation_checkpointing == ACTIVATION_CHECKPOINT_NONE ||
        asked.micro_batch_size > 1)
        return "set parallel.shard, recompute and micro_batch to auto, ";
    if (world_size > 1 && (asked.mesh.tensor || asked.mesh.pipeline || asked.mesh.context))
        return "set parallel.tensor, pipeline and context to auto, ";
    return "";
}

bool train_plan_check_fits(const TrainPlan *plan, const TrainJob *job, Error *error)
{
    if (train_plan_fits(plan))
        return true;
    const CurriculumStage *stage = &job->recipe.curriculum.stages[plan->peak_stage - plan->stages];
    const char *advice = memory_advice(recipe_parallel(&job->recipe, stage), plan->resources.world_size);
    error_set(error, ERROR_INPUT,
              "the run does not fit in memory: a rank needs %s and has %s; %suse more hosts, or a smaller model or "
              "sequence_length",
              number_format_size(plan->peak_stage->peak_bytes).text, number_format_size(plan->resources.memory).text,
              advice);
    recipe_locate_parallel_error(&job->recipe, stage, NULL, error);
    return false;
}
