/* Chooses the replay's numerics and parallel layout. Any layout reproduces an exact run. A fast run is bitwise
 * reproducible only in its own layout on the same hardware, so the replay follows its lineage where it can. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "launch/audit/run_reader/config_diff.h"
#include "launch/common/kernel_check.h"
#include "launch/common/resources.h"
#include "models/training/checkpoint/recorded_layout.h"
#include "models/training/config/job_base.h"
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

/* Collective. Takes the run's layout if it fits. Where the lineage has forgotten that, the run's own keys choose. */
static void stage_follow_recorded(Replay *replay, int index, int64_t step)
{
    const World *world = replay->session->world;
    const Recipe *recipe = &replay->recorded_recipe;
    json_t *span = lineage_span_at_step(&replay->run, step);
    PlannerInput input = train_plan_input(&replay->plan, &replay->job, index);
    RecordedLayout recorded;
    CurriculumStagePlan plan;
    bool found = false;
    if (span && recorded_layout_read(json_to_node(replay->pool, span, &(Node){0}), recipe, index, &recorded)) {
        input.asked = recorded.parallel;
        found = layout_restore(replay->pool, world, &input, recorded, &plan);
    } else if (index < recipe->curriculum.count) {
        input.asked = recipe_parallel(recipe, &recipe->curriculum.stages[index]);
        found = layout_search(replay->pool, world, &input, &plan) && plan.peak_bytes <= input.resources->memory;
    }
    if (found)
        replay->plan.stages[index] = plan;
}

bool replay_layout_plan(Replay *replay, Error *error)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    TrainPlan *plan = &replay->plan;
    int64_t first = replay->start.progress.step + 1;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    replay->job.recipe.numerics = (NumericsChoice)world_min(replay->session->world, numerics_for(replay, first));
    const Session *session = replay->session;
    if (!job_match_base(replay->pool, session->log, session->world, &replay->job, error) ||
        !resources_plan_training(session, (ResourceOverrides){.memory = replay->settings->memory}, &replay->job, plan,
                                 error))
        return false;
    for (int64_t step = first; step <= last;) {
        CurriculumPosition position = curriculum_locate(curriculum, step);
        if (plan->numerics.choice == NUMERICS_FAST && !replay->overrides_layout)
            stage_follow_recorded(replay, position.stage, step);
        if (step == first || plan->stages[position.stage].peak_bytes > plan->peak_stage->peak_bytes)
            plan->peak_stage = &plan->stages[position.stage];
        step += curriculum->stages[position.stage].steps - position.step + 1;
    }
    return train_plan_check_fits(replay->session->world, plan, &replay->job, error) &&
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
