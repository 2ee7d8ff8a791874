/* Runs the layout search for each curriculum stage. */
#include "models/training/planner/plan.h"

#include "core/number.h"
#include "models/training/planner/refusal.h"
#include "models/training/rollout/replies.h"

PlannerInput train_plan_input(const TrainPlan *plan, const TrainJob *job, int stage)
{
    const Recipe *recipe = &job->recipe;
    return (PlannerInput){.recipe = recipe,
                          .stage = &recipe->curriculum.stages[stage],
                          .asked = recipe_parallel(recipe, &recipe->curriculum.stages[stage]),
                          .model = &job->model,
                          .numerics = plan->numerics,
                          .resources = &plan->resources,
                          .replies = replies_generator_config(&job->eval_prompts)};
}

/* Returns the first stage that gets the same plan as this one, which may be itself. */
static int first_alike_stage(const Recipe *recipe, int index)
{
    const CurriculumStage *stage = &recipe->curriculum.stages[index];
    ParallelConfig parallel = recipe_parallel(recipe, stage);
    for (const CurriculumStage *other = recipe->curriculum.stages; other < stage; other++) {
        ParallelConfig other_parallel = recipe_parallel(recipe, other);
        if (stages_have_same_batch(other, stage) &&
            !fields_first_difference(parallel_fields, &parallel, &other_parallel))
            return (int)(other - recipe->curriculum.stages);
    }
    return index;
}

static void peak_stage_find(TrainPlan *plan, int stage_count)
{
    plan->peak_stage = plan->stages;
    for (int i = 0; i < stage_count; i++)
        if (plan->stages[i].peak_bytes > plan->peak_stage->peak_bytes)
            plan->peak_stage = &plan->stages[i];
}

bool train_plan_create(Pool *pool, const World *world, const TrainJob *job, Numerics numerics, TrainResources resources,
                       TrainPlan *plan, Error *error)
{
    int count = job->recipe.curriculum.count;
    *plan =
        (TrainPlan){.resources = resources, .numerics = numerics, .stages = POOL_NEW(pool, CurriculumStagePlan, count)};
    for (int i = 0; i < count; i++) {
        PlannerInput input = train_plan_input(plan, job, i);
        int first = first_alike_stage(&job->recipe, i);
        if (first < i)
            plan->stages[i] = plan->stages[first];
        else if (!layout_search(pool, world, &input, &plan->stages[i]))
            return layout_refuse_mesh(world, &input, error);
    }
    peak_stage_find(plan, count);
    return true;
}

bool train_plan_restore_layout(Pool *pool, const World *world, const TrainJob *job, TrainPlan *plan, int stage,
                               RecordedLayout recorded)
{
    PlannerInput input = train_plan_input(plan, job, stage);
    CurriculumStagePlan restored;
    if (!layout_restore(pool, world, &input, recorded, &restored))
        return false;
    const char *reason = "the run has been trained in this layout, and fast numerics depend on it";
    POOL_APPEND(pool, restored.reasons.items, restored.reasons.count, reason);
    int count = job->recipe.curriculum.count;
    int first = first_alike_stage(&job->recipe, stage);
    for (int i = first; i < count; i++)
        if (first_alike_stage(&job->recipe, i) == first)
            plan->stages[i] = restored;
    peak_stage_find(plan, count);
    return true;
}

void train_plan_estimate_times(TrainPlan *plan, const TrainJob *job)
{
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        Pool pool = {0};
        PlannerInput input = train_plan_input(plan, job, i);
        CostCache *cache = cost_cache_create(&pool, &input);
        const TrainLayout *layout = &plan->stages[i].layout;
        plan->stages[i].time = cost_model_step_time(&input, layout, layout_costs_get(cache, layout));
        pool_free(&pool);
    }
}

bool train_plan_check_fits(const World *world, const TrainPlan *plan, const TrainJob *job, Error *error)
{
    if (train_plan_fits(plan))
        return true;
    if (plan->peak_stage->fits_without_replies)
        return FAIL_NODE(job->recipe.validation.prompts, error,
                         "do not fit in memory beside training: a rank needs %s and has %s; give fewer or shorter "
                         "ones, or lower eval.max_tokens",
                         number_format_size(plan->peak_stage->peak_bytes).text,
                         number_format_size(plan->resources.memory).text);
    PlannerInput input = train_plan_input(plan, job, (int)(plan->peak_stage - plan->stages));
    return layout_refuse_memory(world, &input, plan->peak_stage->peak_bytes, error);
}
