/* The generator, which is an engine on a trainer's own weights, generates what a served model does. Runs on 4 ranks. */
#include <math.h>
#include <string.h>

#include "core/config/json.h"
#include "core/io/file.h"
#include "models/inference/engine/engine.h"
#include "models/inference/model_loader.h"
#include "models/training/objectives/completion_batch.h"
#include "models/training/rollout/generator.h"
#include "models/weights/assets/generation_config.h"
#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

enum {
    PROMPTS = 4,
    GROUP_SIZE = 3,
    SAMPLES = PROMPTS * GROUP_SIZE,
    MAX_PROMPT = 2 * KV_BLOCK_SIZE + 7,
    GENERATED = 12,
    MAX_LENGTH = MAX_PROMPT + GENERATED
};

/* They begin alike, and end at different places of a KV block. */
static const int64_t prompt_lengths[PROMPTS] = {MAX_PROMPT, 1, KV_BLOCK_SIZE, KV_BLOCK_SIZE - 3};

/* So many ids are EOS tokens that samples differ in length. */
enum { EOS_TOKENS = 6 };

static const TestProblem problem = {
    .model = {.vocab_size = 83,
              .hidden = 20,
              .intermediate = 37,
              .layers = 4,
              .heads = 4,
              .kv_heads = 2,
              .head_dim = 6,
              .config_keys = "model_type: mixtral, num_local_experts: 3"},
    .batch = {.batch_size = 8, .sequence_length = 64},
    .seed = 5,
};

typedef struct {
    int32_t ids[GENERATED];
    float logprobs[GENERATED];
    int32_t count;
    FinishReason finish_reason;
} Rollout;

typedef struct {
    Rollout items[SAMPLES];
} Rollouts;

static GeneratorInput input_create(Pool *pool)
{
    Tokens *prompts = POOL_NEW(pool, Tokens, PROMPTS);
    for (int i = 0; i < PROMPTS; i++) {
        prompts[i] = (Tokens){POOL_NEW(pool, int32_t, prompt_lengths[i]), prompt_lengths[i]};
        for (int position = 0; position < prompts[i].count; position++)
            prompts[i].ids[position] = 7 * position % problem.model.vocab_size;
    }
    uint64_t *seeds = POOL_NEW(pool, uint64_t, SAMPLES);
    for (int i = 0; i < SAMPLES; i++)
        seeds[i] = (uint64_t)i;
    return (GeneratorInput){.prompts = prompts,
                            .prompt_count = PROMPTS,
                            .group_size = GROUP_SIZE,
                            .seeds = seeds,
                            .max_tokens = GENERATED,
                            .temperature = 1.0};
}

static bool on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    Rollout *rollout = request->context;
    rollout->ids[rollout->count] = output->token.id;
    rollout->logprobs[rollout->count++] = output->token.logprob;
    return output->token.id >= EOS_TOKENS;
}

static void on_finish(EngineRequest *request, FinishReason reason)
{
    Rollout *rollout = request->context;
    rollout->finish_reason = reason;
}

/* No request shares a KV block with another. */
static void requests_submit(Pool *pool, Engine *engine, Rollouts *rollouts)
{
    GeneratorInput input = input_create(pool);
    for (int i = 0; i < SAMPLES; i++) {
        EngineRequest *request = POOL_NEW(pool, EngineRequest, 1);
        *request = (EngineRequest){
            .prompt = input.prompts[i / GROUP_SIZE],
            .max_tokens = GENERATED,
            .sampling = {.temperature = 1.0, .seed = input.seeds[i]},
            .logprobs = true,
            .cache_salt = (uint64_t)i,
            .on_token = on_token,
            .on_finish = on_finish,
            .context = &rollouts->items[i],
        };
        engine_submit(engine, request);
    }
}

static bool rollouts_equal(const Rollouts *a, const Rollouts *b)
{
    for (int i = 0; i < SAMPLES; i++) {
        const Rollout *x = &a->items[i];
        const Rollout *y = &b->items[i];
        if (x->count != y->count || x->finish_reason != y->finish_reason)
            return false;
        for (int t = 0; t < x->count; t++)
            if (x->ids[t] != y->ids[t] || x->logprobs[t] != y->logprobs[t])
                return false;
    }
    return true;
}

static InferencePlan plan_for(Pool *pool, ModelFixture *trainer, const ModelSource *source)
{
    trainer->world.device_memory = GIB;
    EngineConfig config = {
        .world = &trainer->world,
        .placement = &trainer->placement,
        .backend = trainer->state.backend,
        .log = POOL_NEW(pool, Log, 1),
        .source = source,
        .max_model_len = MAX_LENGTH,
    };
    InferencePlan plan;
    Error error;
    CHECK(inference_plan_create(pool, config, &plan, &error), "%s", error.message);
    return plan;
}

/* Saves a trainer's weights on its one rank, and serves them as minx-serve would: with a new engine, on weights that
 * the model loader has read. */
static Rollouts rollouts_served(ModelFixture *trainer, const char *path)
{
    Pool pool = {0};
    Error error;
    ModelSource source = {0};
    SliceList slices = placement_weight_slices(&pool, &trainer->placement, trainer->state.store->weights.shards);
    json_t *manifest = json_own(&pool, json_object());
    CHECK(checkpoint_save(&trainer->world, trainer->state.backend, slices, (CheckpointAssets){0}, manifest, path,
                          &error) &&
              checkpoint_open(&pool, path, &source.checkpoint, &error) &&
              source_match_weights(&pool, &(Log){0}, &trainer->model, &source, &error),
          "%s", error.message);

    InferencePlan plan = plan_for(&pool, trainer, &source);
    Weights *weights = NULL;
    Engine *engine = NULL;
    CHECK(model_loader_load(&pool, &plan, &weights, &error) && engine_open(&pool, &plan, weights, &engine, &error),
          "%s", error.message);
    Rollouts rollouts = {0};
    requests_submit(&pool, engine, &rollouts);
    engine_shutdown(engine);
    engine_run(engine);
    pool_free(&pool);
    return rollouts;
}

static void train_one_step(ModelFixture *trainer, int step)
{
    model_fixture_fill_batch(trainer, step);
    model_fixture_train(trainer);
}

static Generator *generator_for(Pool *pool, ModelFixture *trainer, int64_t max_sequences)
{
    json_t *generation_config = json_own(pool, json_object());
    for (int32_t id = 0; id < EOS_TOKENS; id++)
        generation_config_add_eos(generation_config, id);
    GeneratorConfig config = {
        .max_length = MAX_LENGTH, .max_tokens = GENERATED, .group_size = GROUP_SIZE, .max_sequences = max_sequences};
    Generator *generator = NULL;
    Error error;
    CHECK(generator_open(pool, &trainer->state, config, trainer->executor.workspace, generation_config, &generator,
                         &error),
          "%s", error.message);
    return generator;
}

static Rollouts rollouts_generated(Pool *pool, Generator *generator, GeneratorInput input)
{
    const GeneratedCompletion *completions = generator_run(pool, generator, input);
    Rollouts rollouts = {0};
    for (int i = 0; i < SAMPLES; i++) {
        Rollout *rollout = &rollouts.items[i];
        rollout->count = (int32_t)completions[i].tokens.count;
        rollout->finish_reason = completions[i].finish_reason;
        memcpy(rollout->ids, completions[i].tokens.ids, (size_t)rollout->count * sizeof(int32_t));
        memcpy(rollout->logprobs, completions[i].logprobs, (size_t)rollout->count * sizeof(float));
    }
    return rollouts;
}

enum { VERSIONS = 2 }; /* of the weights: as initialised, and after a training step */

static void layout_check(const World *world, TestLayout layout, int64_t max_sequences, const Rollouts *served)
{
    Pool pool = {0};
    ModelFixture *trainer = model_fixture_open(&pool, world, problem, layout);
    if (!trainer)
        return;
    Generator *generator = generator_for(&pool, trainer, max_sequences);
    for (int version = 0; version < VERSIONS; version++) {
        if (version > 0)
            train_one_step(trainer, version);
        Rollouts generated = rollouts_generated(&pool, generator, input_create(&pool));
        CHECK(rollouts_equal(&generated, &served[version]), "version %d, %s", version, layout_describe(&pool, layout));
    }
    pool_free(&pool);
}

/* In exact numerics every layout trains to the same weights, so one rank's served rollouts are those to expect. */
static void every_rank_of_every_layout_gets_what_a_served_model_generates(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_NATIVE},
        {.mesh = {.tensor = 2}, .backend = TEST_NATIVE},
        {.mesh = {.pipeline = 3}, .backend = TEST_DEFERRED},
        {.mesh = {.tensor = 2, .pipeline = 2, .sequence = TOGGLE_ON}, .backend = TEST_DEFERRED},
        {.mesh = {.data = 2, .pipeline = 2}, .shard = SHARD_ZERO1, .backend = TEST_NATIVE},
        {.mesh = {.data = 4}, .shard = SHARD_FSDP, .backend = TEST_DEFERRED},
        {.mesh = {.data = 4, .replicate = 2}, .shard = SHARD_FSDP, .backend = TEST_NATIVE},
        {.mesh = {.data = 4, .expert = 2}, .shard = SHARD_FSDP, .backend = TEST_NATIVE},
        {.mesh = {.context = 2, .tensor = 2}, .backend = TEST_NATIVE},
        {.mesh = {.data = 2, .context = 2, .expert = 2}, .shard = SHARD_FSDP, .backend = TEST_DEFERRED},
        {.mesh = {.data = 2, .pipeline = 2, .virtual_stages = 2}, .shard = SHARD_FSDP, .backend = TEST_DEFERRED},
    };
    Pool pool = {0};
    Rollouts served[VERSIONS] = {0};
    ModelFixture *trainer = model_fixture_open(&pool, world, problem, (TestLayout){.backend = TEST_NATIVE});
    for (int version = 0; trainer && version < VERSIONS; version++) {
        if (version > 0)
            train_one_step(trainer, version);
        served[version] = rollouts_served(trainer, pool_format(&pool, "%s/version-%d", folder, version));
        CHECK(version == 0 || !rollouts_equal(&served[version], &served[version - 1]), "training changed nothing");
        int stopped = 0;
        for (int i = 0; i < SAMPLES; i++)
            stopped += served[version].items[i].finish_reason == FINISH_STOP;
        CHECK(stopped > 0 && stopped < SAMPLES, "%d samples ended at an EOS token", stopped);
    }
    pool_free(&pool);
    world_broadcast(world, 0, served, sizeof served);

    for (int i = 0; i < COUNT_OF(layouts); i++) {
        layout_check(world, layouts[i], i % 2 ? 2 : SAMPLES, served);
        world_max(world, 0);
    }
}

/* Returns the largest difference between the generator's log-probabilities and the trainer's for the same tokens. */
static double logprob_gap(Pool *pool, ModelFixture *trainer, GeneratorInput input)
{
    const GeneratedCompletion *generated = generator_run(pool, generator_for(pool, trainer, SAMPLES), input);
    PromptCompletion sequences[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        Tokens prompt = input.prompts[i / GROUP_SIZE];
        Tokens all = {POOL_NEW(pool, int32_t, MAX_LENGTH), prompt.count + generated[i].tokens.count};
        for (int64_t t = 0; t < all.count; t++)
            all.ids[t] = t < prompt.count ? prompt.ids[t] : generated[i].tokens.ids[t - prompt.count];
        sequences[i] = (PromptCompletion){all, prompt.count};
    }
    CompletionBatch batch = {
        .state = &trainer->state,
        .executor = &trainer->executor,
        .sequences = sequences,
        .count = SAMPLES,
        .temperature = input.temperature,
    };
    completion_batch_pack(pool, &batch);
    const float *scored = completion_batch_score(pool, &batch, &trainer->state.store->weights);
    double gap = batch.completion_tokens >= SAMPLES ? 0.0 : INFINITY;
    for (int i = 0; i < SAMPLES; i++)
        for (int64_t t = 0; t < generated[i].tokens.count; t++)
            gap = fmax(gap, fabs((double)generated[i].logprobs[t] - (double)scored[batch.completions[i].first + t]));
    return gap;
}

static void samples_have_the_trainers_log_probabilities_at_any_temperature(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.mesh = {.tensor = 2, .context = 2}, .backend = TEST_DEFERRED},
        {.mesh = {.context = 2, .pipeline = 2, .virtual_stages = 2}, .backend = TEST_CUDA_NCCL},
        {.mesh = {.data = 2, .tensor = 2}, .shard = SHARD_FSDP, .backend = TEST_CUDA_NCCL, .fast = true},
    };
    TestProblem scaled = problem;
    scaled.model.head_dim = 8;
    scaled.model.config_keys = "model_type: llama, rope_scaling: {rope_type: linear, factor: 4}";
    scaled.batch =
        (BatchShape){.batch_size = SAMPLES, .sequence_length = 128, .has_documents = true, .is_weighted = true};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Pool pool = {0};
        ModelFixture *trainer = model_fixture_open(&pool, world, scaled, layouts[i]);
        GeneratorInput input = input_create(&pool);
        input.temperature = 0.3;
        double gap = trainer ? logprob_gap(&pool, trainer, input) : 0.0;
        CHECK(gap <= (layouts[i].fast ? 0.05 : 0.0), "the gap is %g, in %s", gap, layout_describe(&pool, layouts[i]));
        pool_free(&pool);
        world_max(world, 0);
    }
}

/* A temperature this low makes every logit infinite. */
static void logits_that_are_not_finite_end_a_sample_and_leave_the_generator_usable(const World *world,
                                                                                   const char *folder)
{
    Pool pool = {0};
    TestLayout layout = {.mesh = {.data = 2, .pipeline = 2}, .backend = TEST_NATIVE};
    ModelFixture *trainer = model_fixture_open(&pool, world, problem, layout);
    Generator *generator = generator_for(&pool, trainer, SAMPLES);
    GeneratorInput input = input_create(&pool);
    input.temperature = 1e-300;
    Rollouts failed = rollouts_generated(&pool, generator, input);
    input.temperature = 1e-9;
    Rollouts coldest = rollouts_generated(&pool, generator, input);
    input.temperature = 0.0;
    input.seeds = NULL;
    Rollouts greedy = rollouts_generated(&pool, generator, input);
    for (int i = 0; i < SAMPLES; i++) {
        CHECK(failed.items[i].finish_reason == FINISH_ERROR && !failed.items[i].count, "sample %d", i);
        CHECK(greedy.items[i].count && !memcmp(greedy.items[i].ids, coldest.items[i].ids, sizeof greedy.items[i].ids),
              "greedy decoding is not the limit of low temperatures, in sample %d", i);
    }
    pool_free(&pool);
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(every_rank_of_every_layout_gets_what_a_served_model_generates),
        RANK_TEST(samples_have_the_trainers_log_probabilities_at_any_temperature),
        RANK_TEST(logits_that_are_not_finite_end_a_sample_and_leave_the_generator_usable),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
