/* Records the second step of a recipe's first curriculum stage, in the layout that the planner gives it. It reads no
 * data. */
#include "launch/common/recipe_options.h"
#include "launch/common/resources.h"
#include "models/training/objectives/completion_batch.h"
#include "models/training/rollout/generator.h"
#include "models/training/step/reference_model.h"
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

/* Every sequence fills a row, half of it with its prompt. */
static CompletionBatch completions_make(Pool *pool, TrainState *state, Executor *executor)
{
    BatchShape shape = executor->config.shape;
    Tokens tokens = {POOL_NEW(pool, int32_t, shape.sequence_length), shape.sequence_length};
    PromptCompletion *sequences = POOL_NEW(pool, PromptCompletion, shape.batch_size);
    for (int64_t i = 0; i < shape.batch_size; i++)
        sequences[i] = (PromptCompletion){tokens, tokens.count / 2};
    CompletionBatch batch = {
        .state = state, .executor = executor, .sequences = sequences, .count = shape.batch_size, .temperature = 1.0};
    completion_batch_pack(pool, &batch);
    return batch;
}

/* The prompts differ from each other and from the last step's, so only a group shares one's KV cache. */
static void samples_draw(Pool *pool, Generator *generator, const CurriculumStage *stage, int step)
{
    Tokens *prompts = POOL_NEW(pool, Tokens, stage->batch_size);
    for (int64_t i = 0; i < stage->batch_size; i++) {
        prompts[i] = (Tokens){POOL_NEW(pool, int32_t, stage->sequence_length), stage->sequence_length / 2};
        prompts[i].ids[0] = (int32_t)(step * stage->batch_size + i);
    }
    GeneratorInput input = {
        .prompts = prompts,
        .prompt_count = stage->batch_size,
        .group_size = stage->objective.group_size,
        .seeds = POOL_NEW(pool, uint64_t, (stage->batch_size * stage->objective.group_size)),
        .max_tokens = stage->objective.max_tokens,
        .temperature = 1.0,
    };
    generator_run(pool, generator, input);
}

/* These are the passes of DPO and GRPO. Their losses are host code, which makes no calls. */
static bool completion_steps_run(Pool *pool, const TrainJob *job, const TrainLayout *layout, TrainState *state,
                                 Executor *executor, Error *error)
{
    const CurriculumStage *stage = job->recipe.curriculum.stages;
    Generator *generator = NULL;
    if (stage->objective.kind == OBJECTIVE_GRPO && !generator_open(pool, state, layout->rollouts, executor->workspace,
                                                                   json_own(pool, json_object()), &generator, error))
        return false;
    bool has_reference = objective_needs_reference(&stage->objective);
    if (has_reference && !reference_model_open(state, error))
        return false;
    CompletionBatch batch = completions_make(pool, state, executor);
    CompletionUpdate update = {.d_logprobs = POOL_NEW(pool, double, batch.completion_tokens),
                               .optimizer = &job->recipe.optimizer,
                               .lr = 1e-4,
                               .logprobs = generator ? POOL_NEW(pool, float, batch.completion_tokens) : NULL};
    for (int step = 0; step < 2; step++) {
        if (generator)
            samples_draw(pool, generator, stage, step);
        else
            completion_batch_score(pool, &batch, &state->store->weights);
        if (has_reference)
            completion_batch_score(pool, &batch, state->reference.weights);
        completion_batch_train(&batch, update);
        recording_mark();
    }
    reference_model_close(state);
    return true;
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
    ExecutorConfig config = layout->executor;
    config.min_workspace_bytes = train_memory_generators(placement, session->backend, layout).workspace_bytes;
    bool opened = train_state_open(pool, world, placement, session->backend, layout->parallel.shard, state, error) &&
                  executor_open(pool, state, config, executor, error);
    if (!world_all_ok(world, opened, error))
        return false;
    train_state_init_weights(state, 1);
    recording_state("micro_batches", executor->micro_batch_count);
    recording_state("weight_bytes", train_state_measure(placement, session->backend, layout->parallel.shard).weights);
    if (job->recipe.curriculum.stages[0].objective.kind != OBJECTIVE_SFT)
        return completion_steps_run(pool, job, layout, state, executor, error);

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
