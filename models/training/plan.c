#include "models/training/plan.h"

#include "core/number.h"

static Setting setting_of(const Plan *plan, const Job *job, int stage)
{
    return (Setting){&job->recipe, &job->recipe.curriculum.stages[stage], &job->model, plan->numerics,
                     &plan->resources};
}

/* An earlier stage that would get the same plan, or -1. */
static int twin_find(const Recipe *recipe, const Stage *stage)
{
    Parallel parallel = recipe_parallel(recipe, stage);
    for (const Stage *other = recipe->curriculum.stages; other < stage; other++) {
        Parallel others = recipe_parallel(recipe, other);
        if (other->sequence_length == stage->sequence_length && other->encoder_length == stage->encoder_length &&
            other->batch_size == stage->batch_size && !fields_difference(parallel_fields, &parallel, &others))
            return (int)(other - recipe->curriculum.stages);
    }
    return -1;
}

bool plan_create(Pool *pool, const World *world, const Job *job, Numerics numerics, Resources resources, Plan *plan,
                 Error *error)
{
    int count = job->recipe.curriculum.count;
    *plan = (Plan){resources, numerics, POOL_NEW(pool, StagePlan, count)};
    plan->neediest = plan->stages;
    for (int i = 0; i < count; i++) {
        Setting setting = setting_of(plan, job, i);
        int twin = twin_find(&job->recipe, setting.stage);
        if (twin >= 0)
            plan->stages[i] = plan->stages[twin];
        else if (!stage_plan_search(pool, world, &setting, &plan->stages[i], error))
            return false;
        if (plan->stages[i].peak > plan->neediest->peak)
            plan->neediest = &plan->stages[i];
    }
    return true;
}

void plan_project(Plan *plan, const Job *job)
{
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        Pool pool = {0};
        Setting setting = setting_of(plan, job, i);
        plan->stages[i].time = step_time_project(&(Efforts){&pool, &setting}, &plan->stages[i].arrangement);
        pool_free(&pool);
    }
}

bool plan_check_fits(const Plan *plan, const Job *job, Error *error)
{
    if (plan_fits(plan))
        return true;
    const Stage *stage = &job->recipe.curriculum.stages[plan->neediest - plan->stages];
    Parallel asked = recipe_parallel(&job->recipe, stage);
    MeshShape ranks = asked.ranks;
    const char *remedy = asked.shard == SHARD_OPTIMIZER || asked.recompute == RECOMPUTE_NONE || asked.micro_batch > 1
                             ? "set parallel.shard, recompute and micro_batch to auto, "
                         : plan->resources.ranks > 1 && (ranks.tensor || ranks.pipeline || ranks.context)
                             ? "set parallel.tensor, pipeline and context to auto, "
                             : "";
    error_set(error, ERROR_INPUT,
              "the run does not fit in memory: a rank needs %s and has %s; %suse more hosts, or a smaller model or "
              "sequence_length",
              number_as_size(plan->neediest->peak).text, number_as_size(plan->resources.memory).text, remedy);
    recipe_locate_parallel(&job->recipe, stage, NULL, error);
    return false;
}
