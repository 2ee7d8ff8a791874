/* Matmuls, dense and grouped. A dot product is one fma chain from +0, in ascending order, for each leaf of K. */
#include "kernels/common/moe.h"
#include "kernels/reference/reference.h"

static float leaf_dot(const MatmulArgs *args, int64_t leaf, int64_t row, int64_t column)
{
    float chain = 0.0f;
    for (int part = 0; part < args->inner.parts; part++) {
        Range range = partitioned_axis_leaf(&args->inner, part, leaf);
        for (int64_t k = range.first; k < range_end(range); k++) {
            float b = args->b_transposed ? weight_at(args->b, column, k) : weight_value(args->b, k, column);
            chain = fmaf(float_row(args->a, row)[k], b, chain);
        }
    }
    return chain;
}

static float tree_dot(const MatmulArgs *args, Range tree, int64_t row, int64_t column)
{
    if (tree.count == 1)
        return leaf_dot(args, tree.first, row, column);
    return tree_dot(args, tree_left(tree), row, column) + tree_dot(args, tree_right(tree), row, column);
}

void reference_matmul(Backend *backend, const MatmulArgs *args)
{
    for (int64_t i = 0; i < args->out.rows; i++) {
        float *out = float_row(args->out, i);
        for (int64_t j = 0; j < args->out.columns; j++) {
            float sum = tree_dot(args, args->inner.leaves.owned, i, j);
            out[j] = args->accumulates ? out[j] + sum : sum;
        }
    }
}

void reference_weight_gradient(Backend *backend, const WeightGradientArgs *args)
{
    for (Range block = {0}; range_end(block) < args->x.rows;) {
        block = gradient_block_at(args->x, range_end(block));
        for (int64_t i = 0; i < args->d_out.columns; i++) {
            for (int64_t j = 0; j < args->x.columns; j++) {
                float chain = 0.0f;
                for (int64_t token = block.first; token < range_end(block); token++)
                    chain = fmaf(float_row(args->d_out, token)[i], float_row(args->x, token)[j], chain);
                accumulator_add(&args->accumulator, i * args->accumulator.sums.stride + j, chain);
            }
        }
    }
}

void reference_grouped_matmul(Backend *backend, const GroupedMatmulArgs *args)
{
    for (int64_t expert = 0; expert < args->groups.experts; expert++) {
        MatmulArgs matmul = expert_matmul_args(args, expert);
        reference_matmul(backend, &matmul);
        int8_scales_apply(&matmul);
    }
}

void reference_grouped_weight_gradient(Backend *backend, const GroupedWeightGradientArgs *args)
{
    for (int64_t block = 0; block < args->groups.experts * args->groups.blocks; block++) {
        Range rows = expert_block_rows(&args->groups, block, 1);
        int64_t first = block / args->groups.blocks * args->d_out.columns;
        for (int64_t i = 0; rows.count && i < args->d_out.columns; i++) {
            for (int64_t j = 0; j < args->x.columns; j++) {
                float chain = 0.0f;
                for (int64_t row = rows.first; row < range_end(rows); row++)
                    chain = fmaf(float_row(args->d_out, row)[i], float_row(args->x, row)[j], chain);
                accumulator_add(&args->accumulator, (first + i) * args->accumulator.sums.stride + j, chain);
            }
        }
    }
}
