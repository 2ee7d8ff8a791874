/* Cases for the kernels of the cross-entropy loss. */
#include "kernels/check/cases/cases.h"

void row_max_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    RowMaxArgs args = {.x = fixture_activations(fixture, rows, fixture_width(fixture, 1500), 10)};
    args.maxima = fixture_fp32_exact(fixture, rows, 1, 0, 1);
    kernel_row_max(fixture->backend, &args);
}

void softmax_sums_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    SoftmaxSumsArgs args = {.vocab_axis = axis_draw(fixture, 1, 1500)};
    args.logits =
        fixture_activations(fixture, rows, partitioned_axis_local_size(&args.vocab_axis), one_in(fixture, 3) ? 80 : 8);
    args.totals = fixture_fp32(fixture, rows, 2, 0, 1);
    args.maxima = fixture_fp32_exact(fixture, rows, 1, 8, 9);
    args.targets = fixture_indices(fixture, rows, -1, args.vocab_axis.extents[0] - 1);
    kernel_softmax_sums(fixture->backend, &args);
}

void cross_entropy_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 600);
    int64_t width = fixture_width(fixture, 200);
    int32_t *targets = POOL_NEW(fixture->pool, int32_t, tokens.rows);
    for (int64_t i = 0; i < tokens.rows; i++)
        targets[i] = one_in(fixture, 4) ? IGNORE_INDEX : (int32_t)rng_integer(&fixture->rng, 0, width + 5);
    CrossEntropyArgs args = {.first_id = 3, .scale = 0.01f, .wants_gradient = !one_in(fixture, 4)};
    args.loss = fixture_loss(fixture);
    args.exponentials = activations_draw(fixture, tokens, width, 1);
    args.totals = fixture_fp32(fixture, tokens.rows, 2, 1, 50);
    args.targets = fixture_upload(fixture, tensor_shape(DTYPE_I32, tokens.rows, 1), targets);
    if (one_in(fixture, 2)) {
        args.weights = fixture_fp32_exact(fixture, tokens.rows, 1, -0.01f, 0.01f);
        args.logprobs = fixture_fp32(fixture, tokens.rows, 1, 0, 1);
    }
    kernel_cross_entropy(fixture->backend, &args);
}
