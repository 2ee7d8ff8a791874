/* Decoding with the KV cache gives the log-probabilities of the training forward pass, under any load and in any
 * layout. Runs on 6 ranks. */
#include <string.h>

#include "core/config/json.h"
#include "core/io/file.h"
#include "models/inference/engine/engine.h"
#include "models/inference/model_loader.h"
#include "models/weights/formats/dtypes.h"
#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

/* The prompt takes several steps, and the generated tokens cross into a new KV block. */
enum { PROMPT = 58, GENERATED = 9, LENGTH = PROMPT + GENERATED, STEP_TOKENS = 24 };

/* This many other requests fill the KV cache, so that some are preempted. */
enum { FULL_LOAD = 64 };

static const TestProblem llama = {
    .model =
        {.vocab_size = 83, .hidden = 20, .intermediate = 37, .layers = 3, .heads = 6, .kv_heads = 3, .head_dim = 6},
    .batch = {.batch_size = 1, .sequence_length = LENGTH},
    .seed = 5,
};

/* A prompt and what was generated from it. */
typedef struct {
    int32_t ids[LENGTH];
    float logprobs[LENGTH]; /* those of the prompt only with `prompt_logprobs` */
    int count;
    int64_t cached_tokens;
    EncoderInputs encoder_inputs;
    EncoderInputs other_encoder_inputs; /* the encoder inputs of the other requests */
} Completion;

static bool completion_on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    Completion *completion = request->context;
    completion->ids[completion->count] = output->token.id;
    completion->logprobs[completion->count++] = output->token.logprob;
    return true;
}

static void completion_on_finish(EngineRequest *request, FinishReason finish_reason)
{
    CHECK(finish_reason == FINISH_LENGTH, "it ended with %d", finish_reason);
    ((Completion *)request->context)->cached_tokens = request->num_cached_tokens;
}

static void completion_submit(Pool *pool, Engine *engine, Completion *completion, int prompt, bool prompt_logprobs)
{
    EngineRequest *request = POOL_NEW(pool, EngineRequest, 1);
    int32_t *ids = memcpy(POOL_NEW(pool, int32_t, prompt), completion->ids, (size_t)prompt * sizeof(int32_t));
    SamplingParams sampling = {.repetition_penalty = 1.1, .temperature = 1.0, .top_p = 0.9, .seed = 7};
    *request = (EngineRequest){.prompt = {ids, prompt},
                               .max_tokens = GENERATED,
                               .sampling = sampling,
                               .logprobs = true,
                               .prompt_logprobs = prompt_logprobs,
                               .on_token = completion_on_token,
                               .on_finish = completion_on_finish,
                               .context = completion,
                               .encoder_inputs = completion->encoder_inputs};
    completion->count = prompt_logprobs ? 1 : prompt;
    engine_submit(engine, request);
}

/* The same prompt is submitted three times: with prompt logprobs, then again to hit the prefix cache, and then behind
 * all the other requests. */
enum { WITH_PROMPT_LOGPROBS, FROM_PREFIX_CACHE, UNDER_LOAD, SUBMISSIONS };

/* Loads a checkpoint into a new engine. Returns NULL on the ranks that the layout leaves out. */
static Engine *engine_from_checkpoint(Pool *pool, const World *world, TestProblem problem, TestLayout layout,
                                      const char *path)
{
    World *part = POOL_NEW(pool, World, 1);
    *part = *world;
    part->size = (int)mesh_shape_world_size(layout.mesh);
    part->device_memory = GIB;
    if (world->rank >= part->size)
        return NULL;
    Model *model = POOL_NEW(pool, Model, 1);
    *model = test_model_build(pool, problem.model);
    Backend *backend = NULL;
    layout.reversed = true;
    Placement *placement = POOL_NEW(pool, Placement, 1);
    *placement = layout_placement(pool, part, model, layout, &backend);
    ModelSource *source = POOL_NEW(pool, ModelSource, 1);
    /* The KV cache holds about two sequences, or with cross-attention just one. */
    int64_t kv_blocks = model->encoder.mode == ENCODER_CROSS_ATTENTION ? 10 : 9;
    EngineConfig config = {
        .world = part,
        .placement = placement,
        .backend = backend,
        .log = POOL_NEW(pool, Log, 1),
        .source = source,
        .max_model_len = LENGTH,
        .max_num_batched_tokens = STEP_TOKENS,
        .kv_cache_tokens = kv_blocks * KV_BLOCK_SIZE,
    };
    InferencePlan plan;
    Weights *weights = NULL;
    Engine *engine = NULL;
    Error error;
    CHECK(checkpoint_open(pool, path, &source->checkpoint, &error) &&
              source_match_weights(pool, config.log, model, source, &error) &&
              inference_plan_create(pool, config, &plan, &error) && model_loader_load(pool, &plan, &weights, &error) &&
              engine_open(pool, &plan, weights, &engine, &error),
          "%s", error.message);
    return engine;
}

static int64_t expected_cached_tokens(TestProblem problem)
{
    /* The step that stops short of the second spliced input has room to admit the second request, which therefore finds
     * only two blocks. */
    if (problem.model.splices)
        return 2 * (int64_t)KV_BLOCK_SIZE;
    /* It follows a request with the same prompt, and so copies the partial block too. */
    bool has_cross_attention = problem.batch.encoder_length > 0;
    return has_cross_attention ? 0 : PROMPT - 1;
}

/* Their prompts are short pieces of the main one, and every fifth asks for prompt logprobs. */
static void others_submit(Pool *pool, Engine *engine, const Completion *completion, int count)
{
    for (int i = 0; i < count; i++) {
        int offset = 1 + i % 30;
        int prompt_length = 9 + i % 8;
        Completion *other = POOL_NEW(pool, Completion, 1);
        memcpy(other->ids, completion->ids + offset, (size_t)prompt_length * sizeof *other->ids);
        other->encoder_inputs = completion->other_encoder_inputs;
        completion_submit(pool, engine, other, prompt_length, i % 5 == 0);
    }
}

static void completions_generate(const World *world, TestProblem problem, TestLayout layout, const char *path,
                                 int others, Completion *completions)
{
    Pool pool = {0};
    Engine *engine = engine_from_checkpoint(&pool, world, problem, layout, path);
    if (world->rank == 0) {
        completion_submit(&pool, engine, &completions[WITH_PROMPT_LOGPROBS], PROMPT, true);
        completion_submit(&pool, engine, &completions[FROM_PREFIX_CACHE], PROMPT, false);
        others_submit(&pool, engine, &completions[UNDER_LOAD], others);
        completion_submit(&pool, engine, &completions[UNDER_LOAD], PROMPT, false);
        engine_shutdown(engine);
    }
    if (engine)
        engine_run(engine);
    if (world->rank == 0) {
        EngineStats stats = engine_stats(engine);
        const char *name = layout_describe(&pool, layout);
        CHECK(completions[FROM_PREFIX_CACHE].cached_tokens == expected_cached_tokens(problem), "%s", name);
        CHECK(stats.kv_blocks_in_use == 0, "%s", name);
        CHECK(others < FULL_LOAD || stats.preemptions > 0, "%s", name);
    }
    pool_free(&pool);
}

/* A batch whose loss mask covers one target has that token's loss as its own. */
static void completion_check_against_training(ModelFixture *fixture, const Completion *completion)
{
    memcpy(fixture->batch.input_ids, completion->ids, sizeof completion->ids);
    for (int i = 1; i < LENGTH; i++) {
        for (int position = 0; position < LENGTH; position++)
            fixture->batch.targets[position] = position + 1 == i ? completion->ids[i] : IGNORE_INDEX;
        double loss = eval_step(&fixture->state, &fixture->executor, &fixture->batch);
        CHECK(loss == -completion->logprobs[i], "token %d: %a against %a", i, loss, -completion->logprobs[i]);
    }
}

static bool generated_equal(const Completion *a, const Completion *b)
{
    bool equal = a->count == LENGTH && b->count == LENGTH;
    for (int i = PROMPT; i < LENGTH; i++)
        equal &= a->ids[i] == b->ids[i] && a->logprobs[i] == b->logprobs[i];
    return equal;
}

/* The embedding and the first layer are in bf16, the second layer and the head in f16, and the last layer is mixed. */
static StoredType stored_type_of(const char *name)
{
    if (strstr(name, "layers.2")) {
        if (strstr(name, "q_proj"))
            return STORED_BF16;
        return strstr(name, "down_proj") ? STORED_F32 : STORED_F16;
    }
    return strstr(name, "layers.1") || strstr(name, "lm_head") ? STORED_F16 : STORED_BF16;
}

/* Saves a checkpoint as minx-convert would from a model of those types. It may first round the weights to them. */
static void weights_save(Pool *pool, ModelFixture *fixture, const char *path, bool rounds)
{
    SliceList slices = placement_weight_slices(pool, &fixture->placement, fixture->state.store->weights.shards);
    json_t *types = json_object();
    for (const Slice *slice = slices.items; slice < slices.items + slices.count; slice++) {
        StoredType type = stored_type_of(slice->name);
        float *values = slice->values.data;
        for (int64_t i = 0; rounds && type != STORED_F32 && i < tensor_numel(slice->values); i++)
            values[i] = half_to_float(type, half_from_float(type, values[i]));
        json_object_set_new(types, strchr(slice->name, '/') + 1, json_string(stored_type_names[type]));
    }
    Error error;
    CHECK(checkpoint_save(&fixture->world, fixture->state.backend, slices, (CheckpointAssets){0},
                          json_own(pool, json_pack("{s:o}", "stored_types", types)), path, &error),
          "%s", error.message);
}

static bool weights_load(Pool *pool, ModelFixture *fixture, const char *path, Weights **weights, Error *error)
{
    ModelSource *source = POOL_NEW(pool, ModelSource, 1);
    EngineConfig config = {
        .world = &fixture->world,
        .placement = &fixture->placement,
        .backend = fixture->state.backend,
        .log = POOL_NEW(pool, Log, 1),
        .source = source,
    };
    InferencePlan plan;
    CHECK(checkpoint_open(pool, path, &source->checkpoint, error) &&
              source_match_weights(pool, config.log, &fixture->model, source, error) &&
              inference_plan_create(pool, config, &plan, error),
          "%s", error->message);
    return model_loader_load(pool, &plan, weights, error);
}

static void matrices_stay_in_their_stored_types_and_lose_no_bit(const World *world, const char *folder)
{
    /* A layer has a norm, QKV, the output projection, a norm, gate and up, and down. Norms are always f32, and so is a
     * fused matrix whose parts differ. */
    static const DType expected[] = {
        DTYPE_BF16,                                                            /* the embedding */
        DTYPE_F32,  DTYPE_BF16, DTYPE_BF16, DTYPE_F32, DTYPE_BF16, DTYPE_BF16, /* layer 0 */
        DTYPE_F32,  DTYPE_F16,  DTYPE_F16,  DTYPE_F32, DTYPE_F16,  DTYPE_F16,  /* layer 1 */
        DTYPE_F32,  DTYPE_F32,  DTYPE_F16,  DTYPE_F32, DTYPE_F16,  DTYPE_F32,  /* layer 2 */
        DTYPE_F32,  DTYPE_F16,                                                 /* the final norm and the head */
    };
    Pool pool = {0};
    Error error;
    Weights *weights = NULL;
    const char *path = path_join(&pool, folder, "typed");
    ModelFixture *fixture = model_fixture_open(&pool, world, llama, (TestLayout){.backend = TEST_NATIVE});
    if (fixture) {
        weights_save(&pool, fixture, path, false);
        CHECK(!weights_load(&pool, fixture, path, &weights, &error) && strstr(error.message, "stored_types"),
              "floats were downcast");
        weights_save(&pool, fixture, path, true);
        CHECK(weights_load(&pool, fixture, path, &weights, &error), "%s", error.message);
        for (int i = 0; i < COUNT_OF(expected); i++)
            CHECK(weights->shards[i].dtype == expected[i], "parameter %d", i);
    }
    pool_free(&pool);
}

/* Gives the toy model its features. The second spliced input lies across the end of a step and of a KV block. */
static void completion_add_features(Pool *pool, ModelFixture *fixture, Completion *completion)
{
    const EncoderConfig *encoder = &fixture->model.encoder;
    int64_t rows = encoder->rows_per_input ? encoder->rows_per_input : fixture->batch.shape.encoder_length;
    int64_t count = fixture->batch.shape.encoder_length * encoder->feature_size;
    float *features =
        memcpy(POOL_NEW(pool, float, count), fixture->batch.encoder_inputs.content, (size_t)count * sizeof *features);
    EncoderInput *items = POOL_NEW(pool, EncoderInput, 3);
    items[0] = (EncoderInput){.rows = rows, .features = features, .placeholder_offset = 3};
    items[1] =
        (EncoderInput){.rows = rows, .features = features + rows * encoder->feature_size, .placeholder_offset = 47};
    items[2] = (EncoderInput){.rows = 3, .features = features + 1};
    completion->encoder_inputs = (EncoderInputs){items, encoder->mode == ENCODER_SPLICED ? 2 : 1};
    completion->other_encoder_inputs = (EncoderInputs){items + 2, 1};
    batch_fill_encoder_inputs(&fixture->batch, 0, completion->encoder_inputs);
}

/* Gives T5 the ids that its encoder reads. */
static void completion_add_encoder_ids(Pool *pool, ModelFixture *fixture, Completion *completion)
{
    int64_t rows = fixture->batch.shape.encoder_length;
    int32_t *ids = memcpy(POOL_NEW(pool, int32_t, rows), completion->ids + 5, (size_t)rows * sizeof *ids);
    EncoderInput *items = POOL_NEW(pool, EncoderInput, 2);
    items[0] = (EncoderInput){rows, ids};
    items[1] = (EncoderInput){3, ids + 1};
    completion->encoder_inputs = (EncoderInputs){items, 1};
    completion->other_encoder_inputs = (EncoderInputs){items + 1, 1};
    batch_fill_encoder_inputs(&fixture->batch, 0, completion->encoder_inputs);
}

static void problem_check(const World *world, TestProblem problem, const char *path)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_REFERENCE},
        {.backend = TEST_AVX2},
        {.backend = TEST_DEFERRED},
        {.mesh = {.tensor = 2}, .backend = TEST_NATIVE},
        {.mesh = {.pipeline = 3}, .backend = TEST_DEFERRED},
        {.mesh = {.data = 2, .pipeline = 2}, .backend = TEST_NATIVE},
        {.mesh = {.tensor = 3, .pipeline = 2}, .backend = TEST_DEFERRED},
        {.mesh = {.tensor = 2, .pipeline = 2}, .backend = TEST_CUDA_NCCL},
        {.mesh = {.data = 2}, .backend = TEST_CUDA_MPI},
        {.mesh = {.data = 3, .tensor = 2, .expert = 3}, .backend = TEST_NATIVE},
        {.mesh = {.data = 2, .pipeline = 3, .expert = 2}, .backend = TEST_DEFERRED},
        {.mesh = {.data = 4, .expert = 2}, .backend = TEST_NATIVE},
        {.mesh = {.data = 2, .pipeline = 2, .expert = 2}, .backend = TEST_CUDA_NCCL},
    };
    bool is_moe = problem.model.config_keys && strstr(problem.model.config_keys, "mixtral");
    Pool pool = {0};
    Completion first = {0};
    ModelFixture *fixture = model_fixture_open(&pool, world, problem, (TestLayout){.backend = TEST_NATIVE});
    if (fixture) {
        model_fixture_fill_batch(fixture, 0);
        memcpy(first.ids, fixture->batch.input_ids, sizeof first.ids);
        weights_save(&pool, fixture, path, true);
        if (problem.model.toy_encoder_decoder)
            completion_add_features(&pool, fixture, &first);
        if (encoder_reads_prompts(&fixture->model.encoder))
            completion_add_encoder_ids(&pool, fixture, &first);
    }
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        if (layouts[i].mesh.expert > 1 && !is_moe)
            continue;
        Completion completions[SUBMISSIONS] = {first, first, first};
        world_max(world, 0);
        /* The first layout runs without load, to give the expected result. The GPU emulator is too slow for much. */
        int others = layouts[i].backend > TEST_DEFERRED ? 2 : FULL_LOAD;
        completions_generate(world, problem, layouts[i], path, i == 0 ? 0 : others, completions);
        if (fixture)
            completion_check_against_training(fixture, &completions[WITH_PROMPT_LOGPROBS]);
        if (i == 0)
            first = completions[WITH_PROMPT_LOGPROBS];
        for (int submission = 0; fixture && submission < SUBMISSIONS; submission++)
            CHECK(generated_equal(&completions[submission], &first), "submission %d, %s", submission,
                  layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

static void logprobs_are_the_training_losses_under_any_load_and_layout(const World *world, const char *folder)
{
    const TestModel tiny = {
        .vocab_size = 29, .hidden = 8, .intermediate = 9, .layers = 2, .heads = 3, .kv_heads = 3, .head_dim = 4};
    TestProblem mixtral = {.model = tiny, .batch = llama.batch, .seed = 8};
    mixtral.model.config_keys = "model_type: mixtral, num_local_experts: 5";
    mixtral.model.intermediate = 19;
    mixtral.model.layers = 3;

    TestProblem cross_attending = {.model = tiny, .batch = llama.batch, .seed = 6};
    cross_attending.model.toy_encoder_decoder = true;
    cross_attending.batch.encoder_length = 21;

    TestProblem splicing = {.model = cross_attending.model, .batch = llama.batch, .seed = 7};
    splicing.model.splices = true;
    splicing.batch.encoder_length = 6;

    TestProblem t5 = {.model = tiny, .batch = cross_attending.batch, .seed = 8};
    t5.model.config_keys = TEST_T5;
    t5.model.tied = true;

    const TestProblem problems[] = {llama, mixtral, cross_attending, splicing, t5};
    Pool pool = {0};
    for (int i = 0; i < COUNT_OF(problems); i++)
        problem_check(world, problems[i], pool_format(&pool, "%s/checkpoint-%d", folder, i));
    pool_free(&pool);
}

enum { SHORT_PROMPT = 3, SHORT_OUTPUT = 6, MASK_PERIOD = 5, DEAD_END = 2 };

/* What one request has received. The last two requests have token bitmasks, and the last one's leads to a dead end. */
typedef struct {
    SamplerOutput outputs[SHORT_OUTPUT];
    int count, masks;
    bool meets_dead_end;
    FinishReason finish_reason;
} SampledRun;

static const SamplingParams samplings[] = {
    {0},
    {.repetition_penalty = 1.3, .frequency_penalty = 0.4, .presence_penalty = 0.2},
    {.repetition_penalty = 1.2, .presence_penalty = -1, .temperature = 0.8, .top_k = 30, .top_p = 0.8, .seed = 1},
    {.logit_bias = &(LogitBias){7, 2.5f}, .logit_bias_count = 1, .temperature = 1.5, .min_p = 0.1, .seed = 2},
    {.frequency_penalty = 0.5, .temperature = 1, .top_k = 9, .top_p = 0.9, .seed = 3},
    {0},
};

enum { REQUESTS = COUNT_OF(samplings), FIRST_MASKED = REQUESTS - 2 };

static bool run_on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    SampledRun *run = request->context;
    run->outputs[run->count++] = *output;
    return true;
}

static void run_on_finish(EngineRequest *request, FinishReason finish_reason)
{
    ((SampledRun *)request->context)->finish_reason = finish_reason;
}

/* A grammar: the first token is free, and each later one follows the one before it, modulo the period. */
static bool run_fill_bitmask(EngineRequest *request, int32_t *mask)
{
    SampledRun *run = request->context;
    CHECK(run->masks == run->count, "a bitmask was asked for out of order");
    run->masks++;
    if (!run->count)
        return false;
    int32_t first = (run->outputs[run->count - 1].token.id + 1) % MASK_PERIOD;
    bool ends = run->meets_dead_end && run->count == DEAD_END;
    for (int32_t id = first; !ends && id < llama.model.vocab_size; id += MASK_PERIOD)
        mask[id / 32] |= (int32_t)(1u << id % 32);
    return true;
}

static void runs_sample(const World *world, TestLayout layout, const char *path, SampledRun *runs)
{
    Pool pool = {0};
    Engine *engine = engine_from_checkpoint(&pool, world, llama, layout, path);
    EngineRequest requests[REQUESTS];
    int32_t prompt[SHORT_PROMPT] = {4, 9, 4};
    for (int i = 0; world->rank == 0 && i < REQUESTS; i++) {
        runs[i].meets_dead_end = i == REQUESTS - 1;
        requests[i] = (EngineRequest){
            .prompt = {prompt, SHORT_PROMPT},
            .max_tokens = SHORT_OUTPUT,
            .sampling = samplings[i],
            .logprobs = true,
            .top_logprobs = i % 3 * 2,
            .on_token = run_on_token,
            .on_finish = run_on_finish,
            .context = &runs[i],
            .fill_token_bitmask = i >= FIRST_MASKED ? run_fill_bitmask : NULL,
        };
        engine_submit(engine, &requests[i]);
    }
    bool counts_waits = world->rank == 0 && layout.backend == TEST_CUDA_MPI;
    int64_t waits = counts_waits ? test_gpu_waits() : 0;
    if (world->rank == 0)
        engine_shutdown(engine);
    if (engine)
        engine_run(engine);
    CHECK(!counts_waits || test_gpu_waits() - waits == engine_stats(engine).steps, "a step must wait for the GPU once");
    pool_free(&pool);
}

static void bitmask_runs_check(const SampledRun *runs)
{
    const SampledRun *failed = &runs[REQUESTS - 1];
    for (const SampledRun *run = runs; run < failed; run++)
        CHECK(run->finish_reason == FINISH_LENGTH && run->count == SHORT_OUTPUT, "a request finished early");
    CHECK(failed->finish_reason == FINISH_ERROR && failed->count == DEAD_END, "an empty mask must fail its request");
    CHECK(failed->outputs[0].token.id == runs[0].outputs[0].token.id, "a mask that was declined was applied");
    for (const SampledRun *run = runs + FIRST_MASKED; run <= failed; run++)
        for (int i = 1; i < run->count; i++)
            CHECK(run->outputs[i].token.id % MASK_PERIOD == (run->outputs[i - 1].token.id + 1) % MASK_PERIOD,
                  "token %d is not allowed", i);
}

static void gpus_sample_what_the_cpu_does_and_obey_token_bitmasks(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_REFERENCE},
        {.backend = TEST_NATIVE, .threads = 2},
        {.mesh = {.pipeline = 2}, .backend = TEST_DEFERRED},
        {.mesh = {.data = 3, .pipeline = 2}, .backend = TEST_DEFERRED},
        {.backend = TEST_CUDA_MPI},
        {.mesh = {.data = 2}, .backend = TEST_CUDA_MPI},
        {.mesh = {.tensor = 2}, .backend = TEST_CUDA_NCCL},
    };
    Pool pool = {0};
    const char *path = path_join(&pool, folder, "sampled");
    ModelFixture *fixture = model_fixture_open(&pool, world, llama, (TestLayout){.backend = TEST_NATIVE});
    if (fixture)
        weights_save(&pool, fixture, path, true);
    SampledRun *expected = NULL;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        SampledRun *runs = POOL_NEW(&pool, SampledRun, REQUESTS);
        expected = expected ? expected : runs;
        world_max(world, 0);
        runs_sample(world, layouts[i], path, runs);
        if (!fixture)
            continue;
        bitmask_runs_check(runs);
        for (int run = 0; run < REQUESTS; run++)
            CHECK(memcmp((const char *)runs[run].outputs, (const char *)expected[run].outputs, sizeof runs->outputs) ==
                      0,
                  "request %d, %s", run, layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

/* Each row penalises more tokens than its share of the sampler's table, so the batch takes several launches. */
enum { WIDE_VOCAB = 1500, WIDE_ROWS = 7, WIDE_HISTORY = 1400 };

static void wide_rows_add(TokenSampler *sampler, const int32_t *history)
{
    static const SamplingParams params = {.presence_penalty = 2.0, .temperature = 0.5, .seed = 4};
    for (int row = 0; row < WIDE_ROWS; row++) {
        SamplerInput input = {
            .params = &params,
            .history = {(int32_t *)history + row, WIDE_HISTORY - row},
            .has_bitmask = row % 2 == 1,
            .logprobs = true,
            .top_logprobs = row,
        };
        if (input.has_bitmask)
            token_sampler_next_bitmask(sampler)[row] = -1;
        token_sampler_add(sampler, input);
    }
    token_sampler_end(sampler);
}

static void a_peer_samples_what_the_driver_would_also_in_several_launches(const World *world, const char *folder)
{
    if (world->rank > 1)
        return;
    Pool pool = {0};
    Error error;
    Backend *backend = NULL;
    TokenSampler *sampler = NULL;
    Model model = {.vocab_size = WIDE_VOCAB, .leaves = 1};
    CHECK(backend_open(KERNELS_AUTO, 1, &backend, &error) &&
              token_sampler_open(&pool, backend, &model, WIDE_ROWS, &sampler, &error),
          "%s", error.message);
    int32_t history[WIDE_HISTORY];
    for (int32_t i = 0; i < WIDE_HISTORY; i++)
        history[i] = i;
    Tensor logits = tensor_shape(DTYPE_F32, WIDE_ROWS, WIDE_VOCAB);
    float *values = logits.data = POOL_NEW(&pool, float, tensor_numel(logits));
    for (int64_t i = 0; i < tensor_numel(logits); i++)
        values[i] = (float)(i * 37 % 101) / 50.0f;

    Peer peer = {world->transport, CHANNEL_HOST, 1 - world->rank};
    if (world->rank == 0) {
        token_sampler_begin_remote(sampler, WIDE_ROWS, peer);
        wide_rows_add(sampler, history);
    } else {
        SamplerOutput for_peer[WIDE_ROWS];
        token_sampler_run_for_peer(sampler, logits, peer);
        for (int row = 0; row < WIDE_ROWS; row++)
            for_peer[row] = token_sampler_result(sampler, row);
        token_sampler_begin(sampler, logits);
        wide_rows_add(sampler, history);
        for (int row = 0; row < WIDE_ROWS; row++) {
            SamplerOutput own = token_sampler_result(sampler, row);
            CHECK(own.top_count == row && memcmp((const char *)&own, (const char *)&for_peer[row], sizeof own) == 0,
                  "row %d", row);
        }
    }
    pool_free(&pool);
    backend_close(backend);
}

int main(void)
{
    static const RankTest tests[] = {RANK_TEST(matrices_stay_in_their_stored_types_and_lose_no_bit),
                                     RANK_TEST(logprobs_are_the_training_losses_under_any_load_and_layout),
                                     RANK_TEST(gpus_sample_what_the_cpu_does_and_obey_token_bitmasks),
                                     RANK_TEST(a_peer_samples_what_the_driver_would_also_in_several_launches)};
    return rank_tests_main(tests, COUNT_OF(tests));
}
