/* A seeded search over models and layouts. Each draw trains once in one layout, and once with a checkpoint and a new
 * layout after every step, and both must give one rank's bits. It uses as many ranks as it is given. */
#include "core/math/rng.h"
#include "tests/ranks/short_run.h"

#define MIXTRAL "model_type: mixtral, output_router_logits: true, router_aux_loss_coef: 0.1"

typedef struct {
    const char *keys; /* NULL for the toy family */
    bool has_experts;
    bool lacks_gqa;
    bool reads_prompts;
} Family;

static const Family families[] = {
    {.keys = "model_type: llama, mlp_bias: true"},
    {.keys = MIXTRAL ", router_jitter_noise: 0.1", .has_experts = true},
    {.keys = "model_type: mistral, sliding_window: 7"},
    {.keys = NULL},
    {.keys = "model_type: qwen3, attention_dropout: 0.1"},
    {.keys = "model_type: minimax_m2", .has_experts = true},
    {.keys = "model_type: gpt2, n_positions: 2048", .lacks_gqa = true},
    {.keys = TEST_GATED_T5, .lacks_gqa = true, .reads_prompts = true},
    {.keys = MIXTRAL ", sliding_window: 300", .has_experts = true},
    {.keys = "model_type: qwen2"},
    {.keys = NULL},
};

typedef struct {
    Pool *pool;
    Rng rng;
    const World *world;
    bool on_gpus;
    TestProblem problem;
    int64_t experts;
} Draw;

/* How many of the drawn layouts used each of the rarer ways to divide the work. */
typedef struct {
    int hybrid, expert, sequence, beyond_kv_heads, selective;
} Coverage;

/* Only a length of several gradient blocks gives several context-parallel ranks positions. */
static int64_t length_draw(Draw *draw, bool is_long)
{
    int64_t max_blocks = draw->on_gpus ? 2 : 5;
    int64_t blocks = is_long ? rng_integer(&draw->rng, 1, max_blocks) : 0;
    bool is_whole = blocks > 1 && rng_one_in(&draw->rng, 3);
    return blocks * GRADIENT_BLOCK_ROWS + (is_whole ? 0 : rng_integer(&draw->rng, 2, 30));
}

/* Long sequences and the emulator are slow, so they get smaller models. */
static TestModel sizes_draw(Rng *rng, Family family, bool is_small)
{
    TestModel model = {.toy_encoder_decoder = !family.keys, .config_keys = family.keys};
    model.kv_heads = (int)rng_integer(rng, 1, is_small ? 3 : 7);
    model.heads = model.kv_heads * (family.lacks_gqa ? 1 : (int)rng_integer(rng, 1, 2));
    model.head_dim = 2 * (int)rng_integer(rng, 1, is_small ? 3 : 9);
    model.hidden = family.lacks_gqa ? model.heads * model.head_dim : (int)rng_integer(rng, 3, is_small ? 12 : 40);
    model.intermediate = (int)rng_integer(rng, 7, is_small ? 12 : 50);
    model.vocab_size = (int)rng_integer(rng, 7, is_small ? 30 : 90);
    model.layers = (int)rng_integer(rng, 1, is_small ? 3 : 6);
    model.tied = rng_one_in(rng, 2);
    return model;
}

/* The families are odd in number, so two rounds of seeds draw each of them with LoRA and without. */
static const char *lora_draw(Pool *pool, Family family, TestModel model, int64_t seed)
{
    if (!family.keys || seed % 2 == 0)
        return NULL;
    static const char *const choices[] = {
        "targets: all-linear",
        "targets: '.*[.](q_proj|v_proj|up_proj|w2|c_attn|c_fc|q|v|wo)'",
        "rank_pattern: {'k_proj|c_proj|k': 5}, use_rslora: true",
        "layers_to_transform: 0, modules_to_save: [norm, ln_f, final_layer_norm]",
    };
    Rng rng = rng_create("lora", seed);
    const char *keys = choices[rng_integer(&rng, 0, COUNT_OF(choices) - 1)];
    bool has_dropout = !family.has_experts && rng_one_in(&rng, 2);
    int rank = (int)rng_integer(&rng, 1, 9);
    if (!family.reads_prompts && rng_one_in(&rng, 2)) {
        const char *ids = pool_format(pool, "[%d, 0, 1]", model.vocab_size - 1);
        keys = pool_format(pool, "%s, trainable_token_indices: %s", keys,
                           model.tied || rng_one_in(&rng, 2) ? ids : pool_format(pool, "{lm_head: %s}", ids));
    }
    return pool_format(pool, "rank: %d, alpha: 3, dropout: %g, %s", rank, has_dropout ? 0.2 : 0.0, keys);
}

static void problem_draw(Draw *draw, int64_t seed)
{
    Rng *rng = &draw->rng;
    Family family = families[seed % COUNT_OF(families)];
    bool is_long = rng_one_in(rng, 3);
    TestModel model = sizes_draw(rng, family, is_long || draw->on_gpus);
    if (family.has_experts) {
        draw->experts = rng_integer(rng, 2, 9);
        model.config_keys = pool_format(draw->pool, "%s, num_local_experts: %d, num_experts_per_tok: %d", family.keys,
                                        (int)draw->experts, (int)rng_integer(rng, 1, min_i64(4, draw->experts)));
        /* MiniMax's router has a bias, which may favour some experts, or send every token to the same ones. */
        static const float bias_stds[] = {0.0f, 0.3f, 100.0f};
        model.router_bias_std = bias_stds[rng_integer(rng, 0, COUNT_OF(bias_stds) - 1)];
    }
    model.lora_keys = lora_draw(draw->pool, family, model, seed);
    BatchShape batch = {0};
    batch.batch_size = rng_integer(rng, 1, is_long ? 2 : 6);
    batch.sequence_length = length_draw(draw, is_long);
    batch.has_documents = rng_one_in(rng, 2);
    if (model.toy_encoder_decoder || family.reads_prompts)
        batch.encoder_length = length_draw(draw, is_long && rng_one_in(rng, 2));
    model.splices = model.toy_encoder_decoder && batch.encoder_length % 3 == 0;
    draw->problem = (TestProblem){model, batch, seed};
}

/* Returns a divisor of `number` that is at most `limit`. */
static int64_t divisor_draw(Rng *rng, int64_t number, int64_t limit)
{
    int64_t divisor = rng_integer(rng, 1, min_i64(number, limit));
    while (number % divisor)
        divisor = divisor % min_i64(number, limit) + 1;
    return divisor;
}

/* The axes take their ranks in turn from a drawn start, so that none is always left with the remainder. */
static MeshShape axes_draw(Draw *draw)
{
    TestModel model = draw->problem.model;
    MeshShape mesh = {0};
    const struct {
        int64_t *size, limit;
    } axes[] = {
        {&mesh.data, INT32_MAX},
        {&mesh.tensor, model.kv_heads},
        {&mesh.context, model.splices ? 1 : INT32_MAX},
        {&mesh.pipeline, model.layers},
    };
    int64_t first = rng_integer(&draw->rng, 0, COUNT_OF(axes) - 1);
    for (int i = 0; i < COUNT_OF(axes); i++) {
        int64_t axis = (first + i) % COUNT_OF(axes);
        int64_t ranks_left = draw->world->size / mesh_shape_world_size(mesh);
        /* Mostly an axis leaves room for the next. */
        if (i < COUNT_OF(axes) - 1 && !rng_one_in(&draw->rng, 4))
            ranks_left = min_i64(ranks_left, 3);
        *axes[axis].size = rng_integer(&draw->rng, 1, min_i64(axes[axis].limit, ranks_left));
    }
    return mesh;
}

static TestLayout layout_draw(Draw *draw, Coverage *coverage)
{
    Rng *rng = &draw->rng;
    TestLayout layout = {.mesh = axes_draw(draw)};
    MeshShape *mesh = &layout.mesh;
    mesh->replicate = rng_one_in(rng, 2) ? divisor_draw(rng, mesh->data, mesh->data) : 1;
    mesh->expert = draw->experts ? divisor_draw(rng, mesh_shape_shard_ranks(*mesh), draw->experts) : 1;
    mesh->sequence = rng_one_in(rng, 2) ? TOGGLE_ON : TOGGLE_OFF;
    mesh->virtual_stages = mesh->pipeline > 1 ? rng_integer(rng, 1, draw->problem.model.layers / mesh->pipeline) : 1;
    layout.shard = rng_one_in(rng, 2) ? SHARD_FSDP : SHARD_ZERO1;
    layout.micro_batch = rng_integer(rng, 1, draw->problem.batch.batch_size);
    layout.recompute =
        (ActivationCheckpointMode)rng_integer(rng, ACTIVATION_CHECKPOINT_NONE, ACTIVATION_CHECKPOINT_FULL);
    if (draw->on_gpus)
        layout.backend = rng_one_in(rng, 4) ? TEST_CUDA_MPI : TEST_CUDA_NCCL;
    else
        layout.backend = rng_one_in(rng, 2) ? TEST_DEFERRED : (TestBackend)rng_integer(rng, TEST_NATIVE, TEST_DEFERRED);

    coverage->hybrid += mesh->replicate > 1;
    coverage->expert += mesh->expert > 1;
    coverage->sequence += mesh->sequence == TOGGLE_ON && mesh->tensor > 1;
    coverage->beyond_kv_heads += mesh->context > 1 && mesh->tensor * mesh->context > draw->problem.model.kv_heads;
    coverage->selective += layout.recompute == ACTIVATION_CHECKPOINT_SELECTIVE;
    return layout;
}

static void draw_check(Draw *draw, const char *folder, Coverage *coverage)
{
    const World *world = draw->world;
    TestProblem problem = draw->problem;
    bool is_long = max_i64(problem.batch.sequence_length, problem.batch.encoder_length) > GRADIENT_BLOCK_ROWS;
    ShortRun expected = short_run_of(world, problem, (TestLayout){.backend = is_long ? TEST_NATIVE : TEST_REFERENCE});
    TestLayout layout = layout_draw(draw, coverage);
    ShortRun found = short_run_of(world, problem, layout);
    short_run_check_equal(&found, &expected, problem, layout);

    const char *from = NULL;
    for (int64_t step = 0; step < STEPS; step++) {
        const char *to = pool_format(draw->pool, "%s/%d", folder, (int)step);
        layout = layout_draw(draw, coverage);
        found = expected;
        found.steps[step] = (StepResult){0};
        short_run_train(world, problem, layout, (Range){step, 1}, from, to, &found);
        if (step < STEPS - 1)
            found.eval_loss = expected.eval_loss;
        short_run_check_equal(&found, &expected, problem, layout);
        from = to;
    }
}

static int64_t number_from_environment(const char *name, int64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static Coverage search(const World *world, const char *folder, bool on_gpus, Range seeds)
{
    Coverage coverage = {0};
    for (int64_t seed = seeds.first; seed < range_end(seeds); seed++) {
        Pool pool = {0};
        Draw draw = {.pool = &pool, .rng = rng_create("layouts", seed), .world = world, .on_gpus = on_gpus};
        problem_draw(&draw, seed);
        draw_check(&draw, folder, &coverage);
        pool_free(&pool);
    }
    if (world->rank == 0)
        printf("%d models; layouts with replicate %d, expert %d, sequence %d, context beyond the KV heads %d, "
               "selective %d\n",
               (int)seeds.count, coverage.hybrid, coverage.expert, coverage.sequence, coverage.beyond_kv_heads,
               coverage.selective);
    return coverage;
}

/* MINX_TEST_DRAWS and MINX_TEST_GPU_DRAWS ask for a longer search, and MINX_TEST_SEED for another start. */
static Range seeds_of(const char *count_variable, int64_t default_count)
{
    return (Range){number_from_environment("MINX_TEST_SEED", 0),
                   number_from_environment(count_variable, default_count)};
}

static void drawn_models_survive_two_resumes_on_drawn_layouts(const World *world, const char *folder)
{
    enum { DRAWS = 2 * COUNT_OF(families) };
    Range seeds = seeds_of("MINX_TEST_DRAWS", DRAWS);
    Coverage used = search(world, folder, false, seeds);
    CHECK(seeds.count < DRAWS ||
              (used.hybrid && used.expert && used.sequence && used.beyond_kv_heads && used.selective),
          "the search should reach every axis");
}

static void and_so_they_do_on_emulated_gpus(const World *world, const char *folder)
{
    search(world, folder, true, seeds_of("MINX_TEST_GPU_DRAWS", 3));
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(drawn_models_survive_two_resumes_on_drawn_layouts),
        RANK_TEST(and_so_they_do_on_emulated_gpus),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
