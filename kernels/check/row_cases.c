/* Cases for the kernels that sum along rows: norms and the loss. */
#include "kernels/check/cases.h"

static int64_t groups_draw(Bench *bench)
{
    return chance(bench, 2) ? 1 : rng_integer(&bench->rng, 2, 3);
}

void group_dots_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t groups = rng_integer(&bench->rng, 1, 4);
    int64_t width = groups * bench_width(bench, 150);
    RowDotsArgs args = {.dots = bench_statistics(bench, groups, rows, 0, 1)};
    args.a = args.b = bench_floats(bench, rows, width, 2);
    if (bench->config.seed % 2) {
        args.b = bench_floats(bench, rows, width, 2);
        args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    }
    kernel_group_dots(bench->backend, &args);
}

/* For one group that is not centred, as if two ranks more had a part of each row. */
static PartitionedRows whole_rows_draw(Bench *bench, Tensor x, int64_t groups, Tensor means)
{
    if (groups > 1 || means.data || chance(bench, 2))
        return (PartitionedRows){0};
    return (PartitionedRows){bench_state(bench, 1, x.rows, (double)x.columns, 4.0 * (double)x.columns), 3 * x.columns};
}

void rms_norm_forward_case(Bench *bench)
{
    bool as_in_decoding = bench->aligned && bench->config.seed % 4 == 2;
    int64_t rows = bench_size(bench, as_in_decoding ? 4 : 100);
    int64_t groups = groups_draw(bench);
    int64_t width = (as_in_decoding ? 2000 : 0) + bench_width(bench, 600);
    NormForwardArgs args = {.epsilon = 1e-5f};
    args.out = bench_floats(bench, rows, groups * width, 1);
    args.inverse_rms = bench_statistics(bench, rows, groups, 0, 1);
    args.x = bench_floats(bench, rows, groups * width, 3);
    args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    if (chance(bench, 2)) {
        args.addend = bench_floats(bench, rows, groups * width, 1);
        args.sum = bench_floats(bench, rows, groups * width, 1);
    }
    /* Centring a few values can leave little but their rounding. */
    if (chance(bench, 2) && (!bench->config.fast || width >= 8)) {
        args.means = bench_statistics(bench, rows, groups, 0, 1);
        args.bias = bench_weights(bench, width, 1, -1, 1);
    }
    args.partitioned = whole_rows_draw(bench, args.x, groups, args.means);
    kernel_rms_norm_forward(bench->backend, &args);
}

void rms_norm_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t groups = groups_draw(bench);
    int64_t width = bench_width(bench, 200 / groups);
    NormBackwardArgs args = {.d_x = activations_draw(bench, tokens, groups * width, 1)};
    args.d_out = activations_draw(bench, tokens, groups * width, 1);
    args.x = activations_draw(bench, tokens, groups * width, 3);
    args.inverse_rms = bench_statistics(bench, tokens.rows, groups, 0.3, 1);
    args.weight = bench_weights(bench, width, 1, 0.5, 1.5);
    if (!chance(bench, 4))
        args.accumulator = bench_sink(bench, width, 1);
    if (chance(bench, 2))
        args.d_prior = activations_draw(bench, tokens, groups * width, 1);
    if (chance(bench, 2))
        args.means = bench_statistics(bench, tokens.rows, groups, -1, 1);
    args.partitioned = whole_rows_draw(bench, args.x, groups, args.means);
    kernel_rms_norm_backward(bench->backend, &args);
}

void row_max_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    RowMaxArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 1500), 10)};
    args.maxima = bench_state(bench, rows, 1, 0, 1);
    kernel_row_max(bench->backend, &args);
}

void softmax_sums_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    SoftmaxSumsArgs args = {.vocab_axis = axis_draw(bench, 1, 1500)};
    args.logits = bench_floats(bench, rows, partitioned_axis_local_size(&args.vocab_axis), chance(bench, 3) ? 80 : 8);
    args.totals = bench_statistics(bench, rows, 2, 0, 1);
    args.maxima = bench_state(bench, rows, 1, 8, 9);
    args.targets = bench_indices(bench, rows, -1, args.vocab_axis.extents[0] - 1);
    kernel_softmax_sums(bench->backend, &args);
}

void cross_entropy_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t width = bench_width(bench, 200);
    int32_t *targets = POOL_NEW(bench->pool, int32_t, tokens.rows);
    for (int64_t i = 0; i < tokens.rows; i++)
        targets[i] = chance(bench, 4) ? IGNORE_INDEX : (int32_t)rng_integer(&bench->rng, 0, width + 5);
    CrossEntropyArgs args = {.first_id = 3, .scale = 0.01f, .wants_gradient = !chance(bench, 4)};
    args.loss = bench_loss(bench);
    args.exponentials = activations_draw(bench, tokens, width, 1);
    args.totals = bench_statistics(bench, tokens.rows, 2, 1, 50);
    args.targets = bench_given(bench, tensor_shape(DTYPE_I32, tokens.rows, 1), targets);
    kernel_cross_entropy(bench->backend, &args);
}
