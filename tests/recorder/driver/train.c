/* Records the second step of a recipe's first curriculum stage, in the layout that the planner gives it. It reads no
 * data. */
#include "launch/common/recipe_options.h"
#include "launch/common/resources.h"
#include "models/training/step/train_step.h"
#include "parallel/communicators.h"
#include "tests/recorder/driver/driver.h"

typedef struct {
    const char *trace, *recipe;
    StringList overrides;
} RecordTrainOptions;

/* Each row is one document, and the loss mask keeps every token. */
static Batch batch_make(Pool *pool, BatchShape shape)
{
    Batch batch = batch_create(pool, shape);
    for (int64_t i = 0; i < shape.batch_size * shape.sequence_length; i++) {
        batch.input_ids[i] = 0;
        batch.targets[i] = 0;
        batch.positions[i] = (int32_t)(i % shape.sequence_length);
    }
    return batch;
}

static bool steps_run(const Session *session, const TrainJob *job, const TrainPlan *plan, Error *error)
{
    Pool *pool = session->pool;
    const World *world = session->world;
    const TrainLayout *layout = &plan->stages[0].layout;
    Placement *placement = POOL_NEW(pool, Placement, 1);
    TrainState *state = POOL_NEW(pool, TrainState, 1);
    Executor *executor = POOL_NEW(pool, Executor, 1);
    Mesh mesh = mesh_create(layout->parallel.mesh, world->rank, world->transport);
    *placement = placement_create(pool, &job->model, plan->numerics, mesh);
    if (!communicators_open(pool, world, session->backend, &placement->mesh, error))
        return false;
    bool opened = train_state_open(pool, world, placement, session->backend, layout->parallel.shard, state, error) &&
                  executor_open(pool, state, layout->executor, executor, error);
    if (!world_all_ok(world, opened, error))
        return false;
    train_state_init_weights(state, 1);
    recording_state("micro_batches", executor->micro_batch_count);
    recording_state("weight_bytes", train_state_measure(placement, session->backend, layout->parallel.shard).weights);

    Batch batch = batch_make(pool, layout->executor.shape);
    for (int step = 0; step < 2; step++) {
        train_step(state, executor, &batch, &job->recipe.optimizer, 1e-4);
        recording_mark();
    }
    return true;
}

static bool train(const Session *session, const void *untyped, Error *error)
{
    const RecordTrainOptions *settings = untyped;
    Pool *pool = session->pool;
    TrainJob *job = POOL_NEW(pool, TrainJob, 1);
    TrainPlan *plan = POOL_NEW(pool, TrainPlan, 1);
    return recording_start(session, settings->trace, 0, error) &&
           recipe_load(pool, settings->recipe, settings->overrides, &job->recipe, error) &&
           job_resolve_model_only(pool, session->log, session->world, job, error) &&
           resources_plan_training(session, (ResourceOverrides){.ranks = session->world->size}, job, plan, error) &&
           steps_run(session, job, plan, error);
}

static const Field options[] = {
    TRACE_ARGUMENT(RecordTrainOptions), RECIPE_ARGUMENT(RecordTrainOptions), SET_OPTION(RecordTrainOptions), {0}};

const Program train_command = {
    .name = "train",
    .usage = "TRACE RECIPE [OPTION]...",
    .summary = "Records a step of training.",
    .examples = "  recorder-driver train trace.jsonl recipes/llama-1b.yaml --set curriculum.0.batch_size=4\n",
    .options = options,
    .settings_size = sizeof(RecordTrainOptions),
    .needs_device = true,
    .run = train,
};
