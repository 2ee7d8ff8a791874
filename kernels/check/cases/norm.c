/* Cases for norms and biases. */
#include "kernels/check/cases/cases.h"

static int64_t groups_draw(KernelFixture *fixture)
{
    return one_in(fixture, 2) ? 1 : rng_integer(&fixture->rng, 2, 3);
}

void row_dots_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    int64_t groups = rng_integer(&fixture->rng, 1, 4);
    int64_t width = groups * fixture_width(fixture, 150);
    RowDotsArgs args = {.dots = fixture_fp32(fixture, groups, rows, 0, 1)};
    args.a = fixture_activations(fixture, rows, width, 2);
    args.b = args.a;
    if (fixture->config.seed % 2) {
        args.b = fixture_activations(fixture, rows, width, 2);
        args.weight = fixture_weights(fixture, width, 1, 0.5, 1.5);
    }
    kernel_row_dots(fixture->backend, &args);
}

/* Half of the RMSNorms with one group are drawn as if two more ranks had a part of each row. */
static PartitionedRows partitioned_rows_draw(KernelFixture *fixture, Tensor x, int64_t groups, Tensor means)
{
    if (groups > 1 || means.data || one_in(fixture, 2))
        return (PartitionedRows){0};
    return (PartitionedRows){fixture_fp32_exact(fixture, 1, x.rows, (double)x.columns, 4.0 * (double)x.columns),
                             3 * x.columns};
}

void norm_forward_case(KernelFixture *fixture)
{
    bool as_in_decoding = fixture->aligned && fixture->config.seed % 4 == 2;
    int64_t rows = fixture_size(fixture, as_in_decoding ? 4 : 100);
    int64_t groups = groups_draw(fixture);
    int64_t width = (as_in_decoding ? 2000 : 0) + fixture_width(fixture, 600);
    NormForwardArgs args = {.epsilon = 1e-5f};
    args.out = fixture_activations(fixture, rows, groups * width, 1);
    args.inverse_rms = fixture_fp32(fixture, rows, groups, 0, 1);
    args.x = fixture_activations(fixture, rows, groups * width, 3);
    args.weight = fixture_weights(fixture, width, 1, 0.5, 1.5);
    if (one_in(fixture, 2)) {
        args.addend = fixture_activations(fixture, rows, groups * width, 1);
        args.sum = fixture_activations(fixture, rows, groups * width, 1);
    }
    /* Centring a few values can leave little but their rounding. */
    if (one_in(fixture, 2) && (!fixture->config.fast || width >= 8)) {
        args.means = fixture_fp32(fixture, rows, groups, 0, 1);
        args.bias = fixture_weights(fixture, width, 1, -1, 1);
    }
    args.partitioned = partitioned_rows_draw(fixture, args.x, groups, args.means);
    kernel_norm_forward(fixture->backend, &args);
}

void norm_backward_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 600);
    int64_t groups = groups_draw(fixture);
    int64_t width = fixture_width(fixture, 200 / groups);
    NormBackwardArgs args = {.d_x = activations_draw(fixture, tokens, groups * width, 1)};
    args.d_out = activations_draw(fixture, tokens, groups * width, 1);
    args.x = activations_draw(fixture, tokens, groups * width, 3);
    args.inverse_rms = fixture_fp32(fixture, tokens.rows, groups, 0.3, 1);
    args.weight = fixture_weights(fixture, width, 1, 0.5, 1.5);
    if (!one_in(fixture, 4))
        args.accumulator = fixture_accumulator(fixture, width, 1);
    if (one_in(fixture, 2))
        args.d_prior = activations_draw(fixture, tokens, groups * width, 1);
    if (one_in(fixture, 2))
        args.means = fixture_fp32(fixture, tokens.rows, groups, -1, 1);
    args.partitioned = partitioned_rows_draw(fixture, args.x, groups, args.means);
    kernel_norm_backward(fixture->backend, &args);
}

void bias_or_scale_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    BiasOrScaleArgs args = {.x = fixture_activations(fixture, rows, fixture_width(fixture, 600), 1)};
    args.vector = fixture_weights(fixture, args.x.columns, 1, -1, 1);
    args.multiplies = fixture->config.seed % 2;
    kernel_bias_or_scale(fixture->backend, &args);
}

void bias_backward_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 600);
    BiasBackwardArgs args = {.d_out = activations_draw(fixture, tokens, fixture_width(fixture, 300), 1)};
    args.accumulator = fixture_accumulator(fixture, args.d_out.columns, 1);
    kernel_bias_backward(fixture->backend, &args);
}
