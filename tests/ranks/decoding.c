/* Cached decoding is the training forward pass. Runs on 6 ranks. */
#include <string.h>

#include "core/config/json.h"
#include "core/io/file.h"
#include "models/inference/engine/engine.h"
#include "models/inference/model_loader.h"
#include "models/weights/formats/dtypes.h"
#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

/* The prompt takes several passes, and the reply crosses a page. */
enum { PROMPT = 58, REPLY = 9, LENGTH = PROMPT + REPLY, OTHERS = 64 };

static const TestProblem llama = {{.toy_encoder_decoder = false,
                                   .vocab_size = 83,
                                   .hidden = 20,
                                   .intermediate = 37,
                                   .layers = 3,
                                   .heads = 6,
                                   .kv_heads = 3,
                                   .head_dim = 6},
                                  {1, LENGTH},
                                  5};

typedef struct {
    int32_t ids[LENGTH];
    float logprobs[LENGTH]; /* of the prompt's tokens too, if they were scored */
    int count;
    int64_t cached_tokens;
    EncoderInputs exhibits, strangers; /* its own, and those that the crowd brings */
} Story;

static bool story_append(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Story *story = request->context;
    story->ids[story->count] = sample->token.id;
    story->logprobs[story->count++] = sample->token.logprob;
    return true;
}

static void story_end(EngineRequest *request, FinishReason ending)
{
    CHECK(ending == FINISH_LENGTH, "it ended with %d", ending);
    ((Story *)request->context)->cached_tokens = request->num_cached_tokens;
}

static void story_submit(Pool *pool, Engine *engine, Story *story, int prompt, bool scores)
{
    EngineRequest *request = POOL_NEW(pool, EngineRequest, 1);
    int32_t *ids = memcpy(POOL_NEW(pool, int32_t, prompt), story->ids, (size_t)prompt * sizeof(int32_t));
    SamplingParams sampling = {.repetition_penalty = 1.1, .temperature = 1.0, .top_p = 0.9, .seed = 7};
    *request = (EngineRequest){.prompt = {ids, prompt},
                               .max_tokens = REPLY,
                               .sampling = sampling,
                               .logprobs = true,
                               .prompt_logprobs = scores,
                               .on_token = story_append,
                               .on_finish = story_end,
                               .context = story,
                               .encoder_inputs = story->exhibits};
    story->count = scores ? 1 : prompt;
    engine_submit(engine, request);
}

/* The story is told with its prompt scored, then again from the cache, and then last of a crowd that fills the cache.
 */
enum { SCORED, CACHED, CROWDED, TELLINGS };

/* NULL on the ranks that the layout leaves out. */
static Engine *engine_on(Pool *pool, const World *world, TestProblem problem, TestLayout layout, const char *path)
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
    Placement *place = POOL_NEW(pool, Placement, 1);
    *place = layout_placement(pool, part, model, layout, &backend);
    ModelSource *source = POOL_NEW(pool, ModelSource, 1);
    Engine *engine = NULL;
    Error error;
    bool attends = model->encoder.mode == ENCODER_CROSS_ATTENTION;
    EngineConfig limits = {
        .max_model_len = LENGTH, .kv_cache_tokens = attends ? 160 : 144, .max_num_batched_tokens = 24};
    Site site = {.world = part, .place = place, .backend = backend, .source = source, .log = POOL_NEW(pool, Log, 1)};
    RunnerPlan plan;
    MemoryBreakdown memory;
    CHECK(checkpoint_open(pool, path, &source->checkpoint, &error) &&
              source_match_weights(pool, site.log, model, source, &error) &&
              limits_choose(pool, site, &limits, &plan, &memory, &error) &&
              engine_open(pool, plan, limits, &engine, &error),
          "%s", error.message);
    return engine;
}

static void stories_tell(const World *world, TestProblem problem, TestLayout layout, const char *path, int others,
                         Story *stories)
{
    Pool pool = {0};
    Engine *engine = engine_on(&pool, world, problem, layout, path);
    if (world->rank == 0) {
        story_submit(&pool, engine, &stories[SCORED], PROMPT, true);
        story_submit(&pool, engine, &stories[CACHED], PROMPT, false);
        for (int i = 0; i < others; i++) {
            Story *other = POOL_NEW(&pool, Story, 1);
            memcpy(other->ids, stories[CROWDED].ids + 1 + i % 30, 20 * sizeof(int32_t));
            other->exhibits = stories->strangers;
            story_submit(&pool, engine, other, 9 + i % 8, i % 5 == 0);
        }
        story_submit(&pool, engine, &stories[CROWDED], PROMPT, false);
        engine_shutdown(engine);
    }
    if (engine)
        engine_run(engine);
    if (world->rank == 0) {
        EngineStats statistics = engine_stats(engine);
        /* The pass that stops short of a spliced exhibit has room to admit the second telling. */
        bool attends = problem.batch.encoder_length && !problem.model.splices;
        int64_t cached = attends ? 0 : problem.model.splices ? 32 : 48;
        CHECK(stories[CACHED].cached_tokens == cached && !statistics.kv_blocks_in_use, "%s",
              layout_describe(&pool, layout));
        CHECK(others < OTHERS || statistics.preemptions > 0, "%s", layout_describe(&pool, layout));
    }
    pool_free(&pool);
}

/* A batch with one counted target has that token's loss as its own. */
static void story_check_against_training(ModelFixture *fixture, const Story *story)
{
    memcpy(fixture->batch.input_ids, story->ids, sizeof story->ids);
    for (int i = 1; i < LENGTH; i++) {
        for (int at = 0; at < LENGTH; at++)
            fixture->batch.targets[at] = at + 1 == i ? story->ids[i] : IGNORE_INDEX;
        double loss = eval_step(&fixture->state, &fixture->executor, &fixture->batch);
        CHECK(loss == -story->logprobs[i], "token %d: %a against %a", i, loss, -story->logprobs[i]);
    }
}

static bool replies_equal(const Story *a, const Story *b)
{
    bool equal = a->count == LENGTH && b->count == LENGTH;
    for (int i = PROMPT; i < LENGTH; i++)
        equal &= a->ids[i] == b->ids[i] && a->logprobs[i] == b->logprobs[i];
    return equal;
}

/* The embedding and the first block are in bf16, the second block and the head in f16, and the last block is mixed. */
static StoredType type_of(const char *name)
{
    if (strstr(name, "layers.2"))
        return strstr(name, "q_proj") ? STORED_BF16 : strstr(name, "down_proj") ? STORED_F32 : STORED_F16;
    return strstr(name, "layers.1") || strstr(name, "lm_head") ? STORED_F16 : STORED_BF16;
}

/* As minx-convert would from a model of those types. If asked, the weights are first rounded to them. */
static void rig_save(Pool *pool, ModelFixture *fixture, const char *path, bool rounds)
{
    SliceList slices = placement_weight_slices(pool, &fixture->placement, fixture->state.store->weights.shards);
    json_t *types = json_object();
    for (const Slice *slice = slices.items; slice < slices.items + slices.count; slice++) {
        StoredType type = type_of(slice->name);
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
    ModelSource source = {0};
    Arena arena;
    CHECK(checkpoint_open(pool, path, &source.checkpoint, error) &&
              source_open_weights(pool, &(Log){0}, &fixture->model, &source, error) &&
              backend_reserve(pool, fixture->state.backend, MIB, &arena, error),
          "%s", error->message);
    StreamingConfig streaming = {&fixture->placement, fixture->state.backend};
    *weights = model_loader_alloc(pool, streaming, &source, &arena);
    return model_loader_read(pool, &fixture->world, streaming, &source, *weights, error);
}

static void matrices_stay_in_their_stored_types_and_lose_no_bit(const World *world, const char *folder)
{
    /* In the order of the parameters: the embedding; for each block a norm, QKV, the output, a norm, gate and up, and
     * down; a norm and the head. */
    static const char expected[] = "b fbbfbb fhhfhh ffhfhf fh";
    Pool pool = {0};
    Error error;
    Weights *weights = NULL;
    const char *path = path_join(&pool, folder, "typed");
    ModelFixture *fixture = model_fixture_open(&pool, world, llama, (TestLayout){.backend = TEST_NATIVE});
    if (fixture) {
        rig_save(&pool, fixture, path, false);
        CHECK(!weights_load(&pool, fixture, path, &weights, &error) && strstr(error.message, "stored_types"),
              "floats were narrowed");
        rig_save(&pool, fixture, path, true);
        CHECK(weights_load(&pool, fixture, path, &weights, &error), "%s", error.message);
        const Tensor *held = weights->shards;
        for (const char *letter = expected; *letter; held += *letter++ != ' ')
            CHECK(*letter == ' ' || held->dtype == (*letter == 'b'   ? DTYPE_BF16
                                                    : *letter == 'h' ? DTYPE_F16
                                                                     : DTYPE_F32),
                  "at \"%s\"", letter);
    }
    pool_free(&pool);
}

/* Of the spliced ones, the second lies across the end of a pass and of a page. */
static void story_add_exhibits(Pool *pool, ModelFixture *fixture, Story *story)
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
    story->exhibits = (EncoderInputs){items, encoder->mode == ENCODER_SPLICED ? 2 : 1};
    story->strangers = (EncoderInputs){items + 2, 1};
    batch_fill_encoder_inputs(&fixture->batch, 0, story->exhibits);
}

static void story_add_prompt(Pool *pool, ModelFixture *fixture, Story *story)
{
    int64_t rows = fixture->batch.shape.encoder_length;
    int32_t *ids = memcpy(POOL_NEW(pool, int32_t, rows), story->ids + 5, (size_t)rows * sizeof *ids);
    EncoderInput *items = POOL_NEW(pool, EncoderInput, 2);
    items[0] = (EncoderInput){rows, ids};
    items[1] = (EncoderInput){3, ids + 1};
    story->exhibits = (EncoderInputs){items, 1};
    story->strangers = (EncoderInputs){items + 1, 1};
    batch_fill_encoder_inputs(&fixture->batch, 0, story->exhibits);
}

static void replies_check(const World *world, TestProblem problem, const char *path)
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
    };
    Pool pool = {0};
    Story first = {0};
    ModelFixture *fixture = model_fixture_open(&pool, world, problem, (TestLayout){.backend = TEST_NATIVE});
    if (fixture) {
        model_fixture_fill_batch(fixture, 0);
        memcpy(first.ids, fixture->batch.input_ids, sizeof first.ids);
        rig_save(&pool, fixture, path, true);
        if (problem.model.toy_encoder_decoder)
            story_add_exhibits(&pool, fixture, &first);
        if (encoder_reads_prompts(&fixture->model.encoder))
            story_add_prompt(&pool, fixture, &first);
    }
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Story stories[TELLINGS] = {first, first, first};
        world_max(world, 0);
        /* The emulator is slow. */
        stories_tell(world, problem, layouts[i], path,
                     i == 0                               ? 0
                     : layouts[i].backend > TEST_DEFERRED ? 2
                                                          : OTHERS,
                     stories);
        if (fixture)
            story_check_against_training(fixture, &stories[SCORED]);
        first = i == 0 ? stories[SCORED] : first;
        for (int telling = 0; fixture && telling < TELLINGS; telling++)
            CHECK(replies_equal(&stories[telling], &first), "telling %d, %s", telling,
                  layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

static void replies_have_the_training_losses_under_any_load_and_layout(const World *world, const char *folder)
{
    const TestProblem problems[] = {
        llama,
        {{.toy_encoder_decoder = false,
          .vocab_size = 29,
          .hidden = 8,
          .intermediate = 19,
          .layers = 3,
          .heads = 3,
          .kv_heads = 3,
          .head_dim = 4,
          .config_keys = "model_type: mixtral, num_local_experts: 5"},
         {1, LENGTH},
         8},
        {{.toy_encoder_decoder = true,
          .vocab_size = 29,
          .hidden = 8,
          .intermediate = 9,
          .layers = 2,
          .heads = 3,
          .kv_heads = 3,
          .head_dim = 4},
         {.batch_size = 1, .sequence_length = LENGTH, .encoder_length = 21},
         6},
        {{.toy_encoder_decoder = true,
          .vocab_size = 29,
          .hidden = 8,
          .intermediate = 9,
          .layers = 2,
          .heads = 3,
          .kv_heads = 3,
          .head_dim = 4,
          .splices = true},
         {.batch_size = 1, .sequence_length = LENGTH, .encoder_length = 6},
         7},
        {{.toy_encoder_decoder = false,
          .vocab_size = 29,
          .hidden = 8,
          .intermediate = 9,
          .layers = 2,
          .heads = 3,
          .kv_heads = 3,
          .head_dim = 4,
          .tied = true,
          .config_keys = TEST_T5},
         {.batch_size = 1, .sequence_length = LENGTH, .encoder_length = 21},
         8},
    };
    Pool pool = {0};
    for (int i = 0; i < COUNT_OF(problems); i++)
        replies_check(world, problems[i], pool_format(&pool, "%s/checkpoint-%d", folder, i));
    pool_free(&pool);
}

enum { SHORT_PROMPT = 3, SHORT_REPLY = 6, MASK_PERIOD = 5, DEAD_END = 2 };

/* What a request was told. The last two have masks, and the last one's leads to a dead end. */
typedef struct {
    SamplerOutput samples[SHORT_REPLY];
    int count, masks;
    bool meets_dead_end;
    FinishReason ending;
} Reply;

static const SamplingParams samplings[] = {
    {0},
    {.repetition_penalty = 1.3, .frequency_penalty = 0.4, .presence_penalty = 0.2},
    {.repetition_penalty = 1.2, .presence_penalty = -1, .temperature = 0.8, .top_k = 30, .top_p = 0.8, .seed = 1},
    {.logit_bias = &(LogitBias){7, 2.5f}, .logit_bias_count = 1, .temperature = 1.5, .min_p = 0.1, .seed = 2},
    {.frequency_penalty = 0.5, .temperature = 1, .top_k = 9, .top_p = 0.9, .seed = 3},
    {0},
};

enum { REPLIES = COUNT_OF(samplings), FIRST_MASKED = REPLIES - 2 };

static bool reply_append(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Reply *reply = request->context;
    reply->samples[reply->count++] = *sample;
    return true;
}

static void reply_end(EngineRequest *request, FinishReason ending)
{
    ((Reply *)request->context)->ending = ending;
}

/* A grammar: the first token is free, and each later one follows the one before it, modulo the period. */
static bool reply_fill_mask(EngineRequest *request, int32_t *mask)
{
    Reply *reply = request->context;
    CHECK(reply->masks++ == reply->count, "a mask was asked for out of turn");
    if (!reply->count)
        return false;
    int32_t first = (reply->samples[reply->count - 1].token.id + 1) % MASK_PERIOD;
    bool ends = reply->meets_dead_end && reply->count == DEAD_END;
    for (int32_t id = first; !ends && id < llama.model.vocab_size; id += MASK_PERIOD)
        mask[id / 32] |= (int32_t)(1u << id % 32);
    return true;
}

static void replies_sample(const World *world, TestLayout layout, const char *path, Reply *replies)
{
    Pool pool = {0};
    Engine *engine = engine_on(&pool, world, llama, layout, path);
    EngineRequest requests[REPLIES];
    int32_t prompt[SHORT_PROMPT] = {4, 9, 4};
    for (int i = 0; world->rank == 0 && i < REPLIES; i++) {
        replies[i].meets_dead_end = i == REPLIES - 1;
        requests[i] = (EngineRequest){
            .prompt = {prompt, SHORT_PROMPT},
            .max_tokens = SHORT_REPLY,
            .sampling = samplings[i],
            .logprobs = true,
            .top_logprobs = i % 3 * 2,
            .on_token = reply_append,
            .on_finish = reply_end,
            .context = &replies[i],
            .fill_token_bitmask = i >= FIRST_MASKED ? reply_fill_mask : NULL,
        };
        engine_submit(engine, &requests[i]);
    }
    bool counts_waits = world->rank == 0 && layout.backend == TEST_CUDA_MPI;
    int64_t waits = counts_waits ? test_gpu_waits() : 0;
    if (world->rank == 0)
        engine_shutdown(engine);
    if (engine)
        engine_run(engine);
    CHECK(!counts_waits || test_gpu_waits() - waits == engine_stats(engine).steps, "a pass must wait once");
    pool_free(&pool);
}

static void masked_replies_check(const Reply *replies)
{
    const Reply *failed = &replies[REPLIES - 1];
    for (const Reply *reply = replies; reply < failed; reply++)
        CHECK(reply->ending == FINISH_LENGTH && reply->count == SHORT_REPLY, "a reply ended early");
    CHECK(failed->ending == FINISH_ERROR && failed->count == DEAD_END, "an empty mask must fail its request");
    CHECK(failed->samples[0].token.id == replies[0].samples[0].token.id, "a mask that was declined was applied");
    for (const Reply *reply = replies + FIRST_MASKED; reply <= failed; reply++)
        for (int i = 1; i < reply->count; i++)
            CHECK(reply->samples[i].token.id % MASK_PERIOD == (reply->samples[i - 1].token.id + 1) % MASK_PERIOD,
                  "token %d is not allowed", i);
}

static void gpus_sample_what_the_cpu_does_and_masks_bind(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_REFERENCE},
        {.backend = TEST_NATIVE, .threads = 2},
        {.mesh = {.pipeline = 2}, .backend = TEST_DEFERRED},
        {.backend = TEST_CUDA_MPI},
        {.mesh = {.tensor = 2}, .backend = TEST_CUDA_NCCL},
    };
    Pool pool = {0};
    const char *path = path_join(&pool, folder, "sampled");
    ModelFixture *fixture = model_fixture_open(&pool, world, llama, (TestLayout){.backend = TEST_NATIVE});
    if (fixture)
        rig_save(&pool, fixture, path, true);
    Reply *expected = NULL;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Reply *replies = POOL_NEW(&pool, Reply, REPLIES);
        expected = expected ? expected : replies;
        world_max(world, 0);
        replies_sample(world, layouts[i], path, replies);
        if (!fixture)
            continue;
        masked_replies_check(replies);
        for (int reply = 0; reply < REPLIES; reply++)
            CHECK(memcmp((const char *)replies[reply].samples, (const char *)expected[reply].samples,
                         sizeof replies->samples) == 0,
                  "reply %d, %s", reply, layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

int main(void)
{
    static const RankTest tests[] = {RANK_TEST(matrices_stay_in_their_stored_types_and_lose_no_bit),
                                     RANK_TEST(replies_have_the_training_losses_under_any_load_and_layout),
                                     RANK_TEST(gpus_sample_what_the_cpu_does_and_masks_bind)};
    return rank_tests_main(tests, COUNT_OF(tests));
}
