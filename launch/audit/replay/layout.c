/* Chooses the replay's numerics and parallel layout. Any layout reproduces an exact run. A fast run is bitwise
 * reproducible only in its own layout on the same hardware, so the replay follows its lineage where it can. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "launch/audit/run_reader/config_diff.h"
#include "launch/common/kernel_check.h"
#include "launch/common/resources.h"
#include "models/weights/checkpoint/provenance.h"

static bool step_was_fast(const Replay *replay, int64_t step)
{
    const json_t *span = lineage_span_at_step(&replay->run, step);
    return span ? strcmp(text_at(span, "numerics"), numerics_names[NUMERICS_FAST]) == 0
                : replay->recorded_recipe.numerics == NUMERICS_FAST;
}

static NumericsChoice numerics_for(const Replay *replay, int64_t step)
{
    const Session *session = replay->session;
    if (replay->overrides_numerics)
        return replay->job.recipe.numerics;
    return step_was_fast(replay, step) && session->world->on_gpus && backend_has_fast(session->backend)
               ? NUMERICS_FAST
               : NUMERICS_EXACT;
}

static bool hardware_is_recorded(const Replay *replay, int64_t step)
{
    static const char *const keys[] = {"device", "gpu", "libraries", "collectives", "ranks"};
    const json_t *recorded = json_object_get(lineage_span_at_step(&replay->run, step), "hardware");
    json_t *here = provenance_hardware(replay->session->world, replay->session->backend);
    bool same = true;
    for (int i = 0; i < COUNT_OF(keys); i++)
        same &= json_values_agree(json_object_get(recorded, keys[i]), json_object_get(here, keys[i]));
    json_decref(here);
    return same;
}

/* Plans a curriculum stage with these parallel settings, and returns whether that fits in memory. Collective. */
static bool stage_plan_try(Replay *replay, int index, ParallelConfig parallel, CurriculumStagePlan *plan)
{
    Recipe recipe = replay->job.recipe;
    CurriculumStage stage = recipe.curriculum.stages[index];
    recipe.parallel = parallel;
    stage.parallel_node = NULL;
    PlannerInput input = {.recipe = &recipe,
                          .stage = &stage,
                          .model = &replay->job.model,
                          .numerics = replay->plan.numerics,
                          .resources = &replay->plan.resources};
    Error ruled_out;
    return layout_search(replay->pool, replay->session->world, &input, plan, &ruled_out) &&
           plan->peak_bytes <= replay->plan.resources.memory;
}

/* Takes the run's layout if it fits. The run's own recipe keys are tried first, since they also give its chunks of
 * logits, which a layout does not record. */
static void stage_follow_recorded(Replay *replay, int index, int64_t step)
{
    const Recipe *recipe = &replay->recorded_recipe;
    ParallelConfig layout;
    bool known = layout_at(lineage_span_at_step(&replay->run, step), &layout);
    CurriculumStagePlan plan;
    bool found = index < recipe->curriculum.count &&
                 stage_plan_try(replay, index, recipe_parallel(recipe, &recipe->curriculum.stages[index]), &plan) &&
                 !(known && fields_first_difference(parallel_fields, &plan.layout.parallel, &layout));
    if (found || (known && stage_plan_try(replay, index, layout, &plan)))
        replay->plan.stages[index] = plan;
}

bool replay_layout_plan(Replay *replay, Error *error)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    TrainPlan *plan = &replay->plan;
    int64_t first = replay->start.progress.step + 1;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    replay->job.recipe.numerics = (NumericsChoice)world_min(replay->session->world, numerics_for(replay, first));
    if (!resources_plan_training(replay->session, (ResourceOverrides){.memory = replay->settings->memory}, &replay->job,
                                 plan, error))
        return false;
    for (int64_t step = first; step <= last;) {
        CurriculumPosition position = curriculum_locate(curriculum, step);
        if (plan->numerics.choice == NUMERICS_FAST && !replay->overrides_layout)
            stage_follow_recorded(replay, position.stage, step);
        if (step == first || plan->stages[position.stage].peak_bytes > plan->peak_stage->peak_bytes)
            plan->peak_stage = &plan->stages[position.stage];
        step += curriculum->stages[position.stage].steps - position.step + 1;
    }
    return train_plan_check_fits(plan, &replay->job, error) &&
           (replay->settings->dry_run || training_check_kernels(replay->session, &replay->job, plan, error));
}

bool replay_layout_is_bitwise(const Replay *replay, int64_t step)
{
    bool fast = replay->plan.numerics.choice == NUMERICS_FAST;
    if (!fast || !step_was_fast(replay, step))
        return fast == step_was_fast(replay, step);
    const CurriculumStagePlan *stage =
        &replay->plan.stages[curriculum_locate(&replay->job.recipe.curriculum, step).stage];
    ParallelConfig layout;
    return hardware_is_recorded(replay, step) && layout_at(lineage_span_at_step(&replay->run, step), &layout) &&
           !fields_first_difference(parallel_fields, &stage->layout.parallel, &layout);
}

bool replay_layout_should_change(const Replay *replay, int64_t step)
{
    NumericsChoice wanted = numerics_for(replay, step);
    return wanted != replay->plan.numerics.choice ||
           (wanted == NUMERICS_FAST && !replay->overrides_layout && hardware_is_recorded(replay, step) &&
            !replay_layout_is_bitwise(replay, step));
}
