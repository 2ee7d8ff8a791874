/* Each op's backward pass against finite differences of its forward pass. */
#include <string.h>

#include "core/math/rng.h"
#include "models/nn/ops.h"
#include "models/nn/ops/lora.h"
#include "models/nn/tape.h"
#include "tests/support/model_fixture.h"
#include "tests/support/suite.h"

SUITE(gradients);

enum { SEQUENCES = 2, LENGTH = 5, FEATURES = 3, WIDTH = 16, VOCAB_SIZE = 7 };

/* The op under test is a unit of its own. It takes two tensors of token rows and one of feature rows. */
typedef struct {
    Pass pass;
    Tape tape;
    Arena arena;
    HiddenStates in;
    ModelFixture model;
} OpFixture;

static const Parameter weight = {0};
static const AttentionConfig grouped_heads = {.heads = 4, .kv_heads = 2, .head_dim = 2, .has_rope = true};
static const AttentionConfig cross_heads = {.heads = 4, .kv_heads = 2, .head_dim = 4};

static void floats_draw(Tensor tensor, const char *purpose)
{
    Rng rng = rng_create(purpose, tensor.rows);
    for (int64_t i = 0; i < tensor_numel(tensor); i++)
        ((float *)tensor.data)[i] = (float)rng_uniform(&rng, -1.0, 1.0);
}

/* Adapts the weight's first and last part, with different ranks and the same scale. */
static void adapter_add(Model *model, const LoraConfig *config)
{
    int parts = parameter_part_count(model->parameters->parts);
    const LoraModule modules[] = {
        {.name = "first", .parts = {0, 1}, .rank = 3, .alpha = 1.5},
        {.name = "last", .parts = {parts - 1, 1}, .rank = 2, .alpha = 1.0},
    };
    lora_attach(model, config, (LoraModules){modules, parts > 1 ? 2 : 1}, (TrainableTokensList){0},
                (const bool[]){false});
    model->parameters[weight.index].in_base = false;
    for (int i = 0; i < model->parameter_count; i++)
        model->parameters[i].init_std = 0.5f;
}

static OpFixture *op_open(UnitForward *forward, ParameterSpec spec, const LoraConfig *lora)
{
    Pool *pool = test_pool();
    OpFixture *op = POOL_NEW(pool, OpFixture, 1);
    ModelFixture *fixture = &op->model;
    *fixture = (ModelFixture){.world = {.size = 1}, .model = {.pool = pool, .leaves = 2, .vocab_size = VOCAB_SIZE}};
    model_add_unit(&fixture->model, (Unit){.forward = forward, .is_layer = true});
    spec.init_std = 0.5f;
    model_add_parameter(&fixture->model, spec);
    if (lora)
        adapter_add(&fixture->model, lora);
    fixture->placement = placement_create(pool, &fixture->model, exact_numerics, mesh_create((MeshShape){0}, 0, NULL));
    Backend *backend = test_backend_open(pool, TEST_REFERENCE, 1);
    ASSERT_OK(train_state_open(pool, &fixture->world, &fixture->placement, backend, SHARD_ZERO1, &fixture->state,
                               test_error()));
    ASSERT_OK(backend_reserve(pool, backend, MIB, &op->arena, test_error()));
    train_state_init_weights(&fixture->state, 1);
    gradients_begin_step(&fixture->state.gradients, SEQUENCES);

    fixture->batch = batch_create(pool, (BatchShape){.batch_size = SEQUENCES,
                                                     .sequence_length = LENGTH,
                                                     .has_documents = true,
                                                     .encoder = {ENCODER_CROSS_ATTENTION, WIDTH},
                                                     .encoder_length = FEATURES});
    model_fixture_fill_batch(fixture, 0);
    memcpy(fixture->batch.positions, (int32_t[]){0, 1, 2, 0, 1}, LENGTH * sizeof(int32_t));
    Inputs *inputs = POOL_NEW(pool, Inputs, 1);
    *inputs = inputs_upload(
        (InputUploader){.backend = backend,
                        .arena = &op->arena,
                        .context = fixture->placement.mesh.context,
                        .activation_dtype = DTYPE_F32,
                        .scratch = POOL_NEW(pool, int32_t,
                                            SEQUENCES * inputs_scratch_count(fixture->batch.shape, (Axis){.size = 1}))},
        &fixture->batch, (Range){0, SEQUENCES});
    Tensor tokens = tensor_shape_like(inputs->tokens.ids, DTYPE_F32, WIDTH);
    op->in = hidden_states_alloc(&op->arena, &(HiddenStates){3, {tokens, tokens, inputs->encoder.features}});
    for (int i = 0; i < op->in.count; i++)
        floats_draw(op->in.tensors[i], pool_format(pool, "input %d", i));

    Tensor loss = tensor_slice_columns(fixture->state.totals, (Range){TOTAL_LOSS, 1});
    op->pass =
        (Pass){.inputs = inputs,
               .placement = &fixture->placement,
               .backend = backend,
               .weights = &fixture->state.store->weights,
               .rope_table = rope_table_create(backend, &op->arena, (RopeConfig){.dim = 2, .theta = 10.0}, LENGTH),
               .accumulators = fixture->state.gradients.accumulators,
               .loss = {loss, 1e3f, train_state_total(&fixture->state, TOTAL_LOSS_OVERFLOW)},
               .loss_scale = 0.25f,
               .arena = &op->arena,
               .tape = &op->tape};
    return op;
}

/* Runs forward, on copies because ops may work in place, and draws the gradients of the outputs. */
static HiddenStates op_forward(OpFixture *op, PassMode mode, HiddenStates *d_out)
{
    op->pass.mode = mode;
    HiddenStates out = unit_forward(&op->pass, 0, hidden_states_clone(op->pass.backend, &op->arena, &op->in));
    *d_out = hidden_states_alloc(&op->arena, &out);
    for (int i = 0; i < out.count; i++)
        floats_draw(d_out->tensors[i], i ? "second output" : "output");
    return out;
}

/* The loss, plus the outputs weighted by their drawn gradients. */
static double op_objective(void *subject)
{
    OpFixture *op = subject;
    int64_t used = op->arena.used;
    HiddenStates d_out;
    /* Only training drops anything, and only evaluation gives a loss in the forward pass. */
    HiddenStates out = op_forward(op, PASS_TRAIN, &d_out);
    if (!out.count)
        op_forward(op, PASS_EVALUATE, &d_out);
    double sum = (double)train_state_download_totals(&op->model.state)[TOTAL_LOSS] * GRADIENT_RESOLUTION;
    for (int i = 0; i < out.count; i++)
        for (int64_t j = 0; j < tensor_numel(out.tensors[i]); j++)
            sum += (double)((float *)out.tensors[i].data)[j] * ((float *)d_out.tensors[i].data)[j];
    op->arena.used = used;
    return sum;
}

/* The five-point stencil, whose error falls as step^4, so that the step can stay far above the rounding of floats. */
static double slope_measure(double (*objective)(void *), void *subject, float *value, double step)
{
    static const double weights[] = {1.0, -8.0, 0.0, 8.0, -1.0};
    float original = *value;
    double sum = 0.0;
    for (int i = 0; i < COUNT_OF(weights); i++) {
        *value = (float)(original + (i - 2) * step);
        sum += weights[i] * objective(subject);
    }
    *value = original;
    return sum / (12.0 * step);
}

/* Compares a gradient with the measured slopes, and returns the largest of those. */
static double slopes_check(double (*objective)(void *), void *subject, Tensor values, Tensor gradient, double step,
                           const char *name)
{
    double largest = 0.0;
    double worst = 0.0;
    for (int64_t i = 0; i < tensor_numel(values); i++) {
        double measured = slope_measure(objective, subject, (float *)values.data + i, step);
        double computed = gradient.dtype == DTYPE_I64 ? (double)((int64_t *)gradient.data)[i] * GRADIENT_RESOLUTION
                                                      : ((float *)gradient.data)[i];
        largest = fmax(largest, fabs(measured));
        worst = fmax(worst, fabs(measured - computed));
        cr_assert(isfinite(measured - computed));
    }
    cr_expect_leq(worst, 1e-4 + 1e-3 * largest, "%s: off by %g, with slopes up to %g", name, worst, largest);
    return largest;
}

/* `moved` has a letter for each of the three inputs and the weight that should have a gradient: "xyfw". */
static void op_check(UnitForward *forward, ParameterSpec spec, const char *moved)
{
    OpFixture *op = op_open(forward, spec, NULL);
    TrainState *state = &op->model.state;
    HiddenStates d_out;
    op_forward(op, PASS_TRAIN, &d_out);
    HiddenStates gradients = unit_backward(&op->pass, 0, &d_out);
    train_state_download_totals(state);
    HiddenStates values = op->in;
    values.tensors[3] = state->store->weights.shards[0];
    gradients.tensors[3] = state->gradients.shards[0];
    for (int i = 0; i < 4; i++) {
        const char name[] = {"xyfw"[i], '\0'};
        double largest = slopes_check(op_objective, op, values.tensors[i], gradients.tensors[i], 0x1p-5, name);
        cr_expect_eq(largest > 0.01, strstr(moved, name) != NULL, "%s has slopes up to %g", name, largest);
    }
}

#define OP_TEST(name, moved, result, ...)                                                       \
    static HiddenStates name##_forward(Pass *pass, const void *self, HiddenStates in)           \
    {                                                                                           \
        __attribute__((unused)) Tensor x = in.tensors[0], y = in.tensors[1], f = in.tensors[2]; \
        return result;                                                                          \
    }                                                                                           \
    Test(gradients, name##_matches_finite_differences)                                          \
    {                                                                                           \
        op_check(name##_forward, (ParameterSpec){__VA_ARGS__}, moved);                          \
    }

static HiddenStates residual_outputs(NormedSum residual)
{
    return (HiddenStates){2, {residual.sum, residual.normed}};
}

#define VECTOR .parts = {{"w", WIDTH}}, .init_mean = 1.0f
#define TABLE .parts = {{"w", VOCAB_SIZE}}, .columns = WIDTH, .parallel_style = COLUMN_PARALLEL
static const Linear unbiased = {.weight = {0}};
static const Norm rms = {.weight = {0}, .eps = 1e-2f};
/* One vector is weight and bias at once, and both gradients add. */
static const Norm layer_norm = {.weight = {0}, .eps = 1e-2f, .is_layer_norm = true, .bias = {0}};
static const AttentionConfig dropping_heads = {.heads = 4, .kv_heads = 2, .head_dim = 2, .dropout = 0.3};
static const AttentionConfig windowed_heads = {.heads = 4, .kv_heads = 2, .head_dim = 2, .sliding_window = 2};
static const int32_t buckets[] = {2, 2, 1, 0, 0};
static const AttentionConfig biased_heads = {.heads = 4,
                                             .kv_heads = 2,
                                             .head_dim = 2,
                                             .dropout = 0.3,
                                             .bias = {.table = {0}, .buckets = buckets, .max_distance = 2}};
static const QkNorm qk_norm = {.q = {.eps = 0.5f}, .k = {.eps = 0.5f}};

OP_TEST(embedding, "w", hidden_states_of(nn_embedding(pass, weight)), TABLE)
OP_TEST(linear, "xw", hidden_states_of(nn_linear(pass, x, unbiased)), .parts = {{"w", 5}}, .columns = WIDTH)
OP_TEST(fused_linear, "xw", hidden_states_of(nn_linear(pass, x, unbiased)), .parts = {{"a", 5}, {"b", 3}},
        .columns = WIDTH, .parallel_style = COLUMN_PARALLEL)
OP_TEST(row_parallel_linear, "xw", hidden_states_of(nn_linear(pass, x, unbiased)), .parts = {{"w", 5}},
        .columns = WIDTH, .parallel_style = ROW_PARALLEL)
OP_TEST(add, "xy", hidden_states_of(nn_add(pass, x, nn_add(pass, x, y))), VECTOR)
OP_TEST(swiglu, "x", hidden_states_of(nn_swiglu(pass, x)), VECTOR)
OP_TEST(rms_norm, "xw", hidden_states_of(nn_norm(pass, x, &rms)), VECTOR)
OP_TEST(add_rms_norm, "xyw", residual_outputs(nn_add_norm(pass, x, y, &rms)), VECTOR)
OP_TEST(layer_norm, "xyw", residual_outputs(nn_add_norm(pass, x, y, &layer_norm)), VECTOR)
OP_TEST(qk_norm_of_heads, "xw", hidden_states_of(nn_qk_norm(pass, &grouped_heads, &qk_norm, x)), .parts = {{"w", 2}},
        .init_mean = 1.0f, .shared_by_heads = 6)
OP_TEST(positions, "w", hidden_states_of(nn_position_embedding(pass, weight)), .parts = {{"w", LENGTH}},
        .columns = WIDTH)
OP_TEST(gelu, "x", hidden_states_of(nn_activation(pass, x, ACTIVATION_GELU_TANH)), VECTOR)
OP_TEST(gelu_with_erf, "x", hidden_states_of(nn_activation(pass, x, ACTIVATION_GELU_ERF)), VECTOR)
OP_TEST(gated_activation, "x", hidden_states_of(nn_gated_activation(pass, x, ACTIVATION_GELU_SIGMOID)), VECTOR)
OP_TEST(dropout, "x", hidden_states_of(nn_dropout(pass, x, 0.3)), VECTOR)
OP_TEST(partitioned_dropout, "x", hidden_states_of(nn_dropout_partitioned(pass, x, WIDTH, 0.3)), VECTOR)
OP_TEST(scale, "x", hidden_states_of(nn_scale(pass, x, 0.7)), VECTOR)
OP_TEST(biased_attention, "xw", hidden_states_of(nn_self_attention(pass, &biased_heads, x)), .parts = {{"w", 4}},
        .columns = 3, .parallel_style = COLUMN_PARALLEL)
OP_TEST(jitter, "x", hidden_states_of(nn_jitter(pass, x, 0.5)), VECTOR)
OP_TEST(windowed_attention, "x", hidden_states_of(nn_self_attention(pass, &windowed_heads, x)), VECTOR)
OP_TEST(dropping_attention, "x", hidden_states_of(nn_self_attention(pass, &dropping_heads, x)), VECTOR)
OP_TEST(self_attention, "x", hidden_states_of(nn_self_attention(pass, &grouped_heads, x)), VECTOR)
OP_TEST(cross_attention, "xf", hidden_states_of(nn_cross_attention(pass, &cross_heads, x, f)), VECTOR)
OP_TEST(classifier_head, "xw", nn_classifier_head(pass, x, unbiased), .parts = {{"w", VOCAB_SIZE}}, .columns = WIDTH)
OP_TEST(lm_head, "xw", nn_lm_head(pass, x, weight), TABLE)

/* The op works in place and takes its rows for encoder inputs of one length. */
static HiddenStates class_token_put(Pass *pass, Tensor x)
{
    Inputs *inputs = (Inputs *)pass->inputs;
    int32_t *positions = inputs->tokens.positions.data;
    for (int i = 0; i < SEQUENCES * LENGTH; i++)
        positions[i] = i % LENGTH;
    ((Model *)pass->placement->model)->encoder.rows_per_input = LENGTH;
    return hidden_states_of(nn_class_token(pass, nn_scale(pass, x, 0.7), weight));
}

OP_TEST(class_row, "xw", class_token_put(pass, x), .parts = {{"w", 1}}, .columns = WIDTH)
OP_TEST(class_vector, "xw", class_token_put(pass, x), VECTOR)

static void lora_check(ParameterSpec spec, double dropout, int matrices)
{
    OpFixture *op = op_open(linear_forward, spec, &(LoraConfig){.dropout = dropout});
    TrainState *state = &op->model.state;
    HiddenStates d_out;
    op_forward(op, PASS_TRAIN, &d_out);
    Tensor d_x = unit_backward(&op->pass, 0, &d_out).tensors[0];
    slopes_check(op_objective, op, op->in.tensors[0], d_x, 0x1p-5, "x");
    cr_assert_eq(op->model.model.parameter_count, 1 + matrices);
    for (int i = 1; i <= matrices; i++) {
        const char *name = op->model.model.parameters[i].parts[0].name;
        Tensor values = state->store->weights.shards[i];
        cr_expect_gt(slopes_check(op_objective, op, values, state->gradients.shards[i], 0x1p-5, name), 0.01);
    }
}

Test(gradients, lora_matches_finite_differences)
{
    ParameterSpec fused = {{{"q", 6}, {"k", 2}, {"v", 4}}, WIDTH, COLUMN_PARALLEL};
    ParameterSpec row_parallel = {{{"o", 5}}, WIDTH, ROW_PARALLEL};
    lora_check(fused, 0.0, 3);
    lora_check(fused, 0.3, 4);
    lora_check(row_parallel, 0.0, 2);
    lora_check(row_parallel, 0.3, 2);
}

Test(gradients, each_lora_module_has_its_own_dropout_mask)
{
    ParameterSpec fused = {{{"q", 6}, {"v", 4}}, WIDTH, COLUMN_PARALLEL};
    OpFixture *op = op_open(linear_forward, fused, &(LoraConfig){.dropout = 0.3});
    op->pass.mode = PASS_TRAIN;
    LoraSaved saved = lora_alloc(&op->pass, op->in.tensors[0], weight);
    cr_expect_neq(saved.dropouts[0].key, saved.dropouts[1].key);
    cr_expect_float_eq(saved.dropouts[1].threshold, 0.3 * 0x1p32, 1);
}

static double model_objective(void *subject)
{
    ModelFixture *fixture = subject;
    return eval_step(&fixture->state, &fixture->executor, &fixture->batch);
}

static void model_check(TestProblem problem)
{
    ModelFixture *fixture = model_fixture_open(test_pool(), &(World){.size = 1}, problem,
                                               (TestLayout){.micro_batch = 1, .recompute = ACTIVATION_CHECKPOINT_FULL});
    model_fixture_fill_batch(fixture, 0);
    executor_forward_backward(&fixture->executor, &fixture->batch,
                              1.0f / (float)batch_count_trained_tokens(&fixture->batch));
    train_state_download_totals(&fixture->state);
    for (int i = 0; i < fixture->model.parameter_count; i++) {
        const ParameterSpec *spec = &fixture->model.parameters[i];
        Tensor gradient = fixture->state.gradients.shards[i];
        cr_assert_eq(gradient.data == NULL, spec->frozen);
        if (!spec->frozen)
            cr_expect_gt(slopes_check(model_objective, fixture, fixture->state.store->weights.shards[i], gradient,
                                      0x1p-7, spec->parts[0].name),
                         1e-3, "%s", spec->parts[0].name);
    }
}

static const TestModel tiny = {
    .vocab_size = 11, .hidden = 8, .intermediate = 10, .layers = 2, .heads = 4, .kv_heads = 2, .head_dim = 4};

Test(gradients, a_tied_llama_matches_finite_differences)
{
    TestProblem problem = {.model = tiny, .batch = {.batch_size = 2, .sequence_length = 6}, .seed = 1};
    problem.model.tied = true;
    model_check(problem);
}

/* Every token takes both experts, so that the loss has no jumps. */
Test(gradients, lora_on_a_router_and_its_experts_matches_finite_differences)
{
    TestProblem problem = {.model = tiny, .batch = {.batch_size = 2, .sequence_length = 6}, .seed = 1};
    problem.model.config_keys = "model_type: mixtral, num_local_experts: 2, num_experts_per_tok: 2";
    problem.model.lora_keys = "rank: 2, alpha: 7, alpha_pattern: {gate.weight: 20}";
    model_check(problem);
}

Test(gradients, trainable_tokens_match_finite_differences)
{
    static const char *const indices[] = {"{embed_tokens: [9, 10, 3, 4, 5, 7], lm_head: [6, 2, 3]}", "[5, 1, 2, 0]"};
    for (int tied = 0; tied <= 1; tied++) {
        TestProblem problem = {.model = tiny, .batch = {.batch_size = 2, .sequence_length = 6}, .seed = 1};
        problem.model.tied = tied;
        problem.model.lora_keys =
            pool_format(test_pool(), "rank: 1, targets: [v_proj], trainable_token_indices: %s", indices[tied]);
        model_check(problem);
    }
}

Test(gradients, shared_parameters_and_two_streams_match_finite_differences)
{
    TestProblem problem = {
        .model = tiny, .batch = {.batch_size = 2, .sequence_length = 4, .encoder_length = 3}, .seed = 1};
    problem.model.toy_encoder_decoder = true;
    model_check(problem);
}

Test(gradients, a_spliced_encoder_matches_finite_differences)
{
    TestProblem problem = {
        .model = tiny, .batch = {.batch_size = 3, .sequence_length = 7, .encoder_length = 6}, .seed = 1};
    problem.model.toy_encoder_decoder = true;
    problem.model.splices = true;
    model_check(problem);
}
