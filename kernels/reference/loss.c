/* Cross-entropy in three kernels, between which the ranks that share the vocabulary all-reduce their maxima and
 * sums. */
#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_row_max(Backend *backend, const RowMaxArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        float maximum = -INFINITY;
        for (int64_t j = 0; j < args->x.columns; j++)
            maximum = larger_of(maximum, float_row(args->x, i)[j]);
        *float_row(args->maxima, i) = maximum + 0.0f;
    }
}

static float tree_exponentiate(const SoftmaxSumsArgs *args, Range tree, int64_t row)
{
    if (tree.count > 1)
        return tree_exponentiate(args, tree_left(tree), row) + tree_exponentiate(args, tree_right(tree), row);
    Range ids = partitioned_axis_leaf(&args->vocab_axis, 0, tree.first);
    float *logits = float_row(args->logits, row) + ids.first;
    LaneSum sum = {{0}};
    for (int64_t j = 0; j < ids.count; j++) {
        logits[j] = portable_expf(logits[j] - *float_row(args->maxima, row));
        sum.lanes[j % SUM_LANES] += logits[j];
    }
    return lane_sum_total(sum);
}

void reference_softmax_sums(Backend *backend, const SoftmaxSumsArgs *args)
{
    for (int64_t i = 0; i < args->logits.rows; i++) {
        float_row(args->totals, i)[1] = target_logit_shifted(args, i);
        float_row(args->totals, i)[0] = tree_exponentiate(args, args->vocab_axis.leaves.owned, i);
    }
}

static void loss_add(const CrossEntropyArgs *args, Range block)
{
    float chain = 0.0f;
    for (int64_t i = block.first; i < range_end(block); i++) {
        const float *totals = float_row(args->totals, i);
        if (index_at(args->targets, i) != IGNORE_INDEX)
            chain = fmaf((float)portable_log(totals[0]) - totals[1], args->scale, chain);
    }
    accumulator_add(&args->loss, 0, chain);
}

static void logprobs_write(const CrossEntropyArgs *args)
{
    for (int64_t i = 0; i < args->logprobs.rows; i++) {
        const float *totals = float_row(args->totals, i);
        bool is_ignored = index_at(args->targets, i) == IGNORE_INDEX;
        *float_row(args->logprobs, i) = is_ignored ? 0.0f : totals[1] - (float)portable_log(totals[0]);
    }
}

void reference_cross_entropy(Backend *backend, const CrossEntropyArgs *args)
{
    if (args->weights.data)
        logprobs_write(args);
    for (Range block = {0}; !args->weights.data && range_end(block) < args->exponentials.rows;) {
        block = gradient_block_at(args->exponentials, range_end(block));
        loss_add(args, block);
    }
    for (int64_t i = 0; args->wants_gradient && i < args->exponentials.rows; i++) {
        float *values = float_row(args->exponentials, i);
        int64_t target = index_at(args->targets, i);
        float scale = token_loss_scale(args, i);
        float factor = target == IGNORE_INDEX ? 0.0f : scale / *float_row(args->totals, i);
        for (int64_t j = 0; j < args->exponentials.columns; j++)
            values[j] = values[j] * factor - (args->first_id + j == target ? scale : 0.0f);
    }
}
