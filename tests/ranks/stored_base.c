/* LoRA on a base whose matrices have drawn types: the layout still changes no bit. Runs on 6 ranks. */
#include <math.h>

#include "core/config/json.h"
#include "core/math/rng.h"
#include "models/weights/stores/packing.h"
#include "tests/ranks/short_run.h"

#define LORA "rank: 3, alpha: 5"

/* Shards end within a fused part and within an expert, and the second tensor rank's columns start within a group of
 * FP8's scales. */
static const TestProblem dense = {
    .model = {.vocab_size = 101,
              .hidden = 20,
              .intermediate = 150,
              .layers = 2,
              .heads = 6,
              .kv_heads = 3,
              .head_dim = 6,
              .tied = true,
              .config_keys = "model_type: qwen2",
              .lora_keys = LORA},
    .batch = {.batch_size = 3, .sequence_length = 7, .has_documents = true},
    .seed = 1,
};
static const TestProblem moe = {
    .model = {.vocab_size = 53,
              .hidden = 16,
              .intermediate = 21,
              .layers = 2,
              .heads = 2,
              .kv_heads = 2,
              .head_dim = 8,
              .config_keys = "model_type: mixtral, num_local_experts: 5, num_experts_per_tok: 2",
              .lora_keys = LORA},
    .batch = {.batch_size = 3, .sequence_length = 9},
    .seed = 2,
};

/* The values lie around 1 for a vector, and around 0 for a matrix. Each of the types holds them exactly. */
static bool rows_produce(void *context, int index, int64_t first_row, Tensor stored, Error *error)
{
    Pool pool = {0};
    Rng rng = rng_create(((const ContainerTensor *)context)[index].name, first_row);
    float *values = stored.in_panels ? POOL_NEW(&pool, float, tensor_numel(stored)) : stored.data;
    for (int64_t i = 0; i < tensor_numel(stored); i++)
        values[i] = (float)rng_integer(&rng, -100, 100) / 512.0f + (stored.in_panels ? 0.0f : 1.0f);
    bool ok = true;
    if (stored.in_panels)
        ok = tensor_scale_groups(stored) ? packing_quantize(stored, values, NULL, 1) : packing_pack(stored, values, 1);
    pool_free(&pool);
    return ok;
}

/* The matrices take the types in turn, from a drawn one on. */
static bool base_write(Pool *pool, const Model *base, int64_t seed, const char *folder, Error *error)
{
    static const DType dtypes[] = {DTYPE_I8, DTYPE_FP8, DTYPE_BF16, DTYPE_I8, DTYPE_F16, DTYPE_FP8, DTYPE_F32};
    Rng rng = rng_create("dtypes", seed);
    int64_t turn = rng_integer(&rng, 0, COUNT_OF(dtypes) - 1);
    ContainerContent content = {
        .produce = rows_produce, .stored_types = json_own(pool, json_object()), .max_file_bytes = GIB};
    for (const ParameterSpec *spec = base->parameters; spec < base->parameters + base->parameter_count; spec++) {
        DType dtype = packing_uses_panels(spec) ? dtypes[turn++ % COUNT_OF(dtypes)] : DTYPE_F32;
        for (int part = 0; part < parameter_part_count(spec->parts); part++) {
            ContainerTensor tensor = {.name = spec->parts[part].name,
                                      .dtype = dtype,
                                      .rows = spec->parts[part].rows,
                                      .columns = max_i64(1, spec->columns),
                                      .matrices = max_i64(1, spec->experts),
                                      .in_panels = packing_uses_panels(spec)};
            POOL_APPEND(pool, content.tensors, content.count, tensor);
        }
    }
    content.context = content.tensors;
    return container_write(folder, &content, error);
}

static TestProblem problem_with_base(Pool *pool, const World *world, TestProblem problem, const char *folder)
{
    TestModel without_lora = problem.model;
    without_lora.lora_keys = NULL;
    Model base = test_model_build(pool, without_lora);
    ModelSource *source = POOL_NEW(pool, ModelSource, 1);
    source->folder = pool_format(pool, "%s/base-%d", folder, (int)problem.seed);
    source->container = POOL_NEW(pool, Container, 1);
    Error error;
    Log silent = {0};
    CHECK(world_all_ok(world, world->rank != 0 || base_write(pool, &base, problem.seed, source->folder, &error),
                       &error) &&
              container_open(pool, source->folder, source->container, &error) &&
              source_open_weights(pool, &silent, &base, source, &error),
          "%s", error.message);
    problem.base = source;
    return problem;
}

static void layouts_check(const World *world, const char *folder, TestProblem problem, const TestLayout *layouts,
                          int count)
{
    Pool pool = {0};
    problem = problem_with_base(&pool, world, problem, folder);
    ShortRun expected = short_run_reference(world, problem);
    short_run_check_layouts(world, &expected, problem, layouts, count);

    TestLayout fast = {.mesh = {.data = 2}, .shard = SHARD_FSDP, .backend = TEST_CUDA_NCCL, .fast = true};
    StepResult found = short_run_of(world, problem, fast).steps[0];
    StepResult exact = expected.steps[0];
    CHECK(fabs(found.loss / exact.loss - 1.0) < 0x1p-8 && fabs(found.grad_norm / exact.grad_norm - 1.0) < 0x1p-5,
          "fast has loss %g against %g, and norm %g against %g", found.loss, exact.loss, found.grad_norm,
          exact.grad_norm);
    pool_free(&pool);
}

static void a_dense_base_is_the_same_in_every_layout(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_NATIVE, .threads = 2, .micro_batch = 1},
        {.mesh = {.data = 3}, .backend = TEST_AVX2},
        {.mesh = {.data = 5}, .shard = SHARD_FSDP, .backend = TEST_DEFERRED},
        {.mesh = {.data = 4, .replicate = 2}, .shard = SHARD_FSDP, .backend = TEST_NATIVE},
        {.mesh = {.tensor = 3}, .recompute = ACTIVATION_CHECKPOINT_FULL, .backend = TEST_NATIVE},
        {.mesh = {.data = 2, .tensor = 3, .sequence = TOGGLE_ON},
         .shard = SHARD_FSDP,
         .recompute = ACTIVATION_CHECKPOINT_SELECTIVE,
         .backend = TEST_DEFERRED},
        {.mesh = {.pipeline = 2, .context = 2}, .shard = SHARD_FSDP, .micro_batch = 1, .backend = TEST_NATIVE},
        {.mesh = {.data = 2, .tensor = 2, .sequence = TOGGLE_ON}, .shard = SHARD_FSDP, .backend = TEST_CUDA_NCCL},
    };
    layouts_check(world, folder, dense, layouts, COUNT_OF(layouts));
}

static void a_base_with_experts_is_the_same_in_every_layout(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.mesh = {.data = 3}, .shard = SHARD_FSDP, .backend = TEST_NATIVE},
        {.mesh = {.data = 4, .expert = 2}, .shard = SHARD_FSDP, .backend = TEST_DEFERRED},
        {.mesh = {.data = 3, .tensor = 2, .expert = 3, .sequence = TOGGLE_ON}, .backend = TEST_AVX2},
        {.mesh = {.data = 2, .expert = 2}, .backend = TEST_CUDA_NCCL},
    };
    layouts_check(world, folder, moe, layouts, COUNT_OF(layouts));
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(a_dense_base_is_the_same_in_every_layout),
        RANK_TEST(a_base_with_experts_is_the_same_in_every_layout),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
