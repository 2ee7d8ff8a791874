#include "models/training/checkpoint/recorded_layout.h"

#include "models/training/checkpoint/start_point.h"
#include "models/training/planner/parallel_keys.h"

bool recorded_layout_read(const Node *span, const Recipe *recipe, int stage, RecordedLayout *recorded)
{
    static const Field chunk_field = {FIELD("chunk_logits", FIELD_INTEGER, offsetof(RecordedLayout, chunk_logits)),
                                      .min = 1, .max = 1e15};
    static const Field samples_field = {
        FIELD("samples_at_once", FIELD_INTEGER, offsetof(RecordedLayout, samples_at_once)), .min = 1, .max = 1e15};
    *recorded = (RecordedLayout){0};
    if (stage < recipe->curriculum.count)
        recorded->chose_micro_batch =
            recipe_parallel(recipe, &recipe->curriculum.stages[stage]).micro_batch_size == AUTOMATIC;
    const Node *chunk = node_get(span, chunk_field.key);
    const Node *samples = node_get(span, samples_field.key);
    return parallel_read_recorded(node_get(span, "layout"), &recorded->parallel) &&
           (!chunk || field_read(chunk, &chunk_field, recorded, &(Error){0})) &&
           (!samples || field_read(samples, &samples_field, recorded, &(Error){0}));
}

static const Node *last_span(const Node *lineage)
{
    return lineage && lineage->count ? lineage->children[lineage->count - 1] : NULL;
}

/* The last step that a run has trained, and how. */
typedef struct {
    int64_t step; /* 0 if there is nothing to keep */
    RecordedLayout layout;
} LastStep;

static LastStep last_fast_step_find(const Recipe *recipe)
{
    Pool pool = {0};
    Recipe own_run = *recipe;
    own_run.fork = NULL;
    TrainCheckpoint checkpoint;
    Recipe saved;
    LastStep last = {0};
    if (start_point_peek(&pool, &own_run, &checkpoint) && checkpoint.numerics == NUMERICS_FAST && checkpoint.step > 0 &&
        checkpoint.step < curriculum_steps(&recipe->curriculum) &&
        recipe_read(&pool, checkpoint.recipe, &saved, &(Error){0}) &&
        recorded_layout_read(last_span(checkpoint.lineage), &saved,
                             curriculum_locate(&recipe->curriculum, checkpoint.step).stage, &last.layout))
        last.step = checkpoint.step;
    pool_free(&pool);
    return last;
}

void recorded_layout_keep(Pool *pool, const World *world, Log *log, const TrainJob *job, TrainPlan *plan)
{
    if (plan->numerics.choice != NUMERICS_FAST || job->model_only)
        return;
    const Curriculum *curriculum = &job->recipe.curriculum;
    LastStep last = world->rank == 0 ? last_fast_step_find(&job->recipe) : (LastStep){0};
    world_broadcast(world, 0, &last, sizeof last);
    if (!last.step)
        return;
    bool is_kept =
        train_plan_restore_layout(pool, world, job, plan, curriculum_locate(curriculum, last.step).stage, last.layout);
    if (!is_kept && !curriculum_ends_stage(curriculum, last.step))
        log_notice(log, "fast numerics depend on the layout, and the recipe, the ranks or the memory rule out the "
                        "run's own, so later steps will not have the bits of an unbroken run");
}
