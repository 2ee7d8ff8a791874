/* Cases for the matmuls, dense and grouped. */
#include "kernels/check/cases/cases.h"
#include "kernels/common/elements.h"

/* Runs weights in panels as inference does: with the few rows of decoding, and with those of a prefill. */
static void panel_matmuls_run(KernelFixture *fixture, DType dtype)
{
    int64_t max_quantized_inner = fixture->config.fast ? 700 : 400;
    int64_t max_inner = dtype < DTYPE_I8 ? 1500 : max_quantized_inner;
    MatmulArgs args = {.b_transposed = true, .inner = axis_draw(fixture, 2, max_inner)};
    int64_t inner = partitioned_axis_local_size(&args.inner);
    ASSERT(inner > 0);
    args.b = fixture_panels(fixture, dtype, fixture_width(fixture, 140), inner);
    int64_t max_rows[] = {2, 8, 40, min_i64(300, 3000000 / inner / args.b.rows)};
    for (int i = 0; i < COUNT_OF(max_rows); i++) {
        /* Fast numerics dequantize the weights ahead for a few hundred rows, and logits are fp32. */
        int64_t rows =
            fixture->config.fast && i == 3 && fixture->config.seed % 4 == 1 ? 260 : fixture_size(fixture, max_rows[i]);
        args.out = fixture->config.fast && i == 1 ? fixture_fp32(fixture, rows, args.b.rows, 0, 1)
                                                  : fixture_activations(fixture, rows, args.b.rows, 1);
        args.a = fixture_activations(fixture, args.out.rows, inner, 1);
        kernel_matmul(fixture->backend, &args);
    }
}

static bool tries_panel_input_gradients(const KernelFixture *fixture)
{
    return !fixture->config.usage || fixture->config.usage->panel_input_gradients;
}

/* Runs weights in panels as the backward pass through a frozen base does. */
static void panel_input_gradient_run(KernelFixture *fixture, DType dtype)
{
    MatmulArgs args = {.inner = axis_draw(fixture, MAX_FUSED_PARTS, 700)};
    int64_t inner = partitioned_axis_local_size(&args.inner);
    ASSERT(inner > 0);
    bool dequantizes_ahead = fixture->config.fast && fixture->config.seed % 4 == 1;
    args.b = fixture_panels(fixture, dtype, inner, fixture_width(fixture, dequantizes_ahead ? 40 : 300));
    int64_t rows = dequantizes_ahead ? 260 : fixture_size(fixture, min_i64(300, 2000000 / inner / args.b.columns));
    args.out = fixture_activations(fixture, rows, args.b.columns, 1);
    args.a = fixture_activations(fixture, rows, inner, 1);
    kernel_matmul(fixture->backend, &args);
}

static bool tries_odd_widths(const KernelFixture *fixture)
{
    const CheckConfig *config = &fixture->config;
    return config->fast && fixture->aligned &&
           (config->usage ? config->usage->odd_matmul_widths : config->seed % 4 == 2);
}

/* Draws the logits of a vocabulary that 8 does not divide, in rows that start on 16 bytes all the same. */
static Tensor odd_logits_draw(KernelFixture *fixture, int64_t rows)
{
    int64_t vocab_size = rng_integer(&fixture->rng, 129, 135);
    return fixture_activations(fixture, rows, vocab_size, 1);
}

static void odd_head_run(KernelFixture *fixture)
{
    Tensor x = fixture_activations(fixture, fixture_size(fixture, 20), 16, 1);
    Tensor logits = odd_logits_draw(fixture, x.rows);
    Tensor d_logits = fixture_activations(fixture, x.rows, logits.columns, 1);
    Tensor head = fixture_activations(fixture, logits.columns, x.columns, 1);
    Tensor d_x = fixture_activations(fixture, x.rows, x.columns, 1);
    kernel_matmul(
        fixture->backend,
        &(MatmulArgs){
            .out = logits, .a = x, .b = head, .b_transposed = true, .inner = partitioned_axis_whole(x.columns)});
    kernel_matmul(fixture->backend,
                  &(MatmulArgs){.out = d_x, .a = d_logits, .b = head, .inner = partitioned_axis_whole(head.rows)});
}

/* LoRA adds a product with few terms to the result of another matmul. */
static void low_rank_run(KernelFixture *fixture)
{
    int64_t rank = fixture_width(fixture, 24);
    int64_t columns = fixture_width(fixture, 80);
    MatmulArgs args = {
        .b_transposed = fixture->config.seed % 2, .inner = partitioned_axis_whole(rank), .accumulates = true};
    args.out = fixture_activations(fixture, fixture_size(fixture, 40), columns, 1);
    args.a = fixture_activations(fixture, args.out.rows, rank, 1);
    args.b = args.b_transposed ? fixture_activations(fixture, columns, rank, 1)
                               : fixture_activations(fixture, rank, columns, 1);
    kernel_matmul(fixture->backend, &args);
}

void matmul_case(KernelFixture *fixture)
{
    MatmulArgs args = {.inner = axis_draw(fixture, MAX_FUSED_PARTS, 700)};
    int64_t inner = partitioned_axis_local_size(&args.inner);
    ASSERT(inner > 0);
    int64_t columns = fixture_width(fixture, 300);
    int64_t rows = fixture_size(fixture, min_i64(2000, 6000000 / inner / columns));
    args.b_transposed = one_in(fixture, 2);
    args.out = one_in(fixture, 4) ? fixture_fp32(fixture, rows, columns, 0, 1)
                                  : fixture_activations(fixture, rows, columns, 1);
    args.a = fixture_activations(fixture, rows, inner, 1);
    args.b = args.b_transposed ? fixture_activations(fixture, columns, inner, 1)
                               : fixture_activations(fixture, inner, columns, 1);
    args.accumulates = fixture->config.seed % 3 == 2;
    kernel_matmul(fixture->backend, &args);
    low_rank_run(fixture);
    if (tries_odd_widths(fixture))
        odd_head_run(fixture);
    PanelTypes types = panel_types_draw(fixture);
    for (int i = 0; i < types.count; i++)
        panel_matmuls_run(fixture, types.items[i]);
    for (int i = 0; tries_panel_input_gradients(fixture) && i < types.count; i++)
        panel_input_gradient_run(fixture, types.items[i]);
}

/* Large gradients overflow the accumulator, and tiny ones lose most of their bits to its rounding. */
static double gradient_scale_draw(KernelFixture *fixture)
{
    if (one_in(fixture, 4))
        return 100;
    return one_in(fixture, 2) ? 1 : 1e-9;
}

void weight_gradient_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 600);
    int64_t rows = fixture_width(fixture, 420);
    int64_t columns = fixture_width(fixture, min_i64(300, 8000000 / tokens.rows / rows));
    WeightGradientArgs args = {.accumulator = fixture_accumulator(fixture, rows, columns)};
    args.d_out = activations_draw(fixture, tokens, rows, gradient_scale_draw(fixture));
    args.x = activations_draw(fixture, tokens, columns, 1);
    args.overwrites = fixture_overwrites(fixture, args.accumulator);
    kernel_weight_gradient(fixture->backend, &args);
    if (!tries_odd_widths(fixture))
        return;
    args.x = fixture_activations(fixture, fixture_size(fixture, 20), 16, 1);
    args.d_out = odd_logits_draw(fixture, args.x.rows);
    args.accumulator = fixture_accumulator(fixture, args.d_out.columns, args.x.columns);
    args.overwrites = fixture_overwrites(fixture, args.accumulator);
    kernel_weight_gradient(fixture->backend, &args);
}

/* The reference of fast numerics has rows in place of panels, and rows have no padding between the experts. */
static Tensor expert_weights_draw(KernelFixture *fixture, DType dtype, int64_t experts, int64_t rows, int64_t columns)
{
    int64_t padded = round_up(rows, PANEL_ROWS);
    Tensor weights = fixture_panels(fixture, dtype, experts * padded, columns);
    for (int64_t expert = 1; !weights.in_panels && expert < experts; expert++)
        memmove(float_row(weights, expert * rows), float_row(weights, expert * padded),
                (size_t)(rows * columns) * sizeof(float));
    return weights;
}

/* The weights lie in panels if there is a `panel_type`. */
static void grouped_matmul_run(KernelFixture *fixture, int64_t tokens, int64_t max_inner, bool transposed,
                               const DType *panel_type)
{
    MoeCase moe = moe_case_draw(fixture, tensor_shape(DTYPE_F32, tokens, 1), fixture->config.brief ? 2 : 5, 2);
    int64_t columns = fixture_width(fixture, 140);
    int64_t inner = fixture_width(fixture, max_inner);
    int64_t experts = moe.local_experts.count;
    if (!experts)
        return;
    GroupedMatmulArgs args = {.b_transposed = transposed, .groups = moe.groups};
    args.out = fixture_activations(fixture, moe.capacity, columns, 1);
    args.a = fixture_activations(fixture, moe.capacity, inner, 1);
    if (panel_type && transposed)
        args.expert_weights = expert_weights_draw(fixture, *panel_type, experts, columns, inner);
    else if (panel_type)
        args.expert_weights = expert_weights_draw(fixture, *panel_type, experts, inner, columns);
    else if (transposed)
        args.expert_weights = fixture_activations(fixture, experts * columns, inner, 1);
    else
        args.expert_weights = fixture_activations(fixture, experts * inner, columns, 1);
    kernel_grouped_matmul(fixture->backend, &args);
    if (panel_type)
        return;
    args.out = fixture_activations(fixture, moe.capacity, columns, 1);
    args.accumulates = true;
    kernel_grouped_matmul(fixture->backend, &args);
}

/* Runs the rows of training or of a prefill, those of decoding, and a frozen base's input gradient. Layout 0 is b, 1 is
 * b^T, and 2 is panels. */
void grouped_matmul_case(KernelFixture *fixture)
{
    int64_t layout = (fixture->config.seed + fixture->config.seed / 3) % 3;
    bool deep = fixture->config.seed % 7 == 6;
    PanelTypes types = panel_types_draw(fixture);
    const DType *drawn = types.count ? &types.items[fixture->config.seed / 2 % types.count] : NULL;
    grouped_matmul_run(fixture, fixture_size(fixture, deep ? 40 : 300), deep ? 700 : 80, layout > 0,
                       layout == 2 ? drawn : NULL);
    if (fixture->config.fast)
        grouped_matmul_run(fixture, fixture_size(fixture, 12), 600, true, NULL);
    for (int i = 0; i < types.count; i++)
        grouped_matmul_run(fixture, fixture_size(fixture, 12), 600, true, &types.items[i]);
    for (int i = 0; tries_panel_input_gradients(fixture) && i < types.count; i++)
        grouped_matmul_run(fixture, fixture_size(fixture, deep ? 20 : 150), deep ? 700 : 80, false, &types.items[i]);
}

void grouped_weight_gradient_case(KernelFixture *fixture)
{
    MoeCase moe = moe_case_draw(fixture, tokens_draw(fixture, fixture->config.brief ? 41 : 400),
                                fixture->config.brief ? 2 : 4, 2);
    int64_t rows = fixture_width(fixture, 140);
    int64_t columns = fixture_width(fixture, min_i64(280, 4000000 / max_i64(1, moe.capacity) / rows));
    if (!moe.local_experts.count)
        return;
    GroupedWeightGradientArgs args = {
        .accumulator = fixture_accumulator(fixture, moe.local_experts.count * rows, columns), .groups = moe.groups};
    args.d_out = fixture_activations(fixture, moe.capacity, rows, one_in(fixture, 4) ? 100 : 1);
    args.x = fixture_activations(fixture, moe.capacity, columns, 1);
    args.overwrites = fixture_overwrites(fixture, args.accumulator);
    kernel_grouped_weight_gradient(fixture->backend, &args);
}
