/* The three kernels of the cross-entropy loss. */
#include "kernels/cpu/common/reductions.h"
#include "kernels/reference/reference.h"

void VECTOR_NAME(row_max)(Backend *backend, const RowMaxArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++)
        *float_row(args->maxima, i) = row_scaled_max(float_row(args->x, i), args->x.columns, 1.0f);
}

static float tree_exponentiate(const SoftmaxSumsArgs *args, Range tree, int64_t row)
{
    if (tree.count > 1)
        return tree_exponentiate(args, tree_left(tree), row) + tree_exponentiate(args, tree_right(tree), row);
    Range ids = partitioned_axis_leaf(&args->vocab_axis, 0, tree.first);
    return row_exponentiate(float_row(args->logits, row) + ids.first, ids.count, 1.0f, *float_row(args->maxima, row));
}

void VECTOR_NAME(softmax_sums)(Backend *backend, const SoftmaxSumsArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->logits))
    for (int64_t i = 0; i < args->logits.rows; i++) {
        float_row(args->totals, i)[1] = target_logit_shifted(args, i);
        float_row(args->totals, i)[0] = tree_exponentiate(args, args->vocab_axis.leaves.owned, i);
    }
}

void VECTOR_NAME(cross_entropy)(Backend *backend, const CrossEntropyArgs *args)
{
    /* The loss itself is one short chain, with nothing to vectorise. */
    CrossEntropyArgs loss_only = *args;
    loss_only.wants_gradient = false;
    reference_cross_entropy(backend, &loss_only);
    if (!args->wants_gradient)
        return;

    int64_t width = args->exponentials.columns;
    THREADED_FOR(backend, tensor_numel(args->exponentials))
    for (int64_t i = 0; i < args->exponentials.rows; i++) {
        float *values = float_row(args->exponentials, i);
        int64_t target = index_at(args->targets, i);
        float scale = token_loss_scale(args, i);
        float factor = target == IGNORE_INDEX ? 0.0f : scale / *float_row(args->totals, i);
#pragma omp simd
        for (int64_t j = 0; j < width; j++)
            values[j] *= factor;
        if (range_contains((Range){args->first_id, width}, target))
            values[target - args->first_id] -= scale;
    }
}
