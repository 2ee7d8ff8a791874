/* How gradients and losses are summed over tokens deterministically. The tokens of one gradient block form one fma
 * chain, which is rounded to fixed point and added to an int64. Integer sums do not depend on their order, so neither
 * the micro-batch size nor the number of ranks changes a gradient. */
#pragma once

#include "core/tensor.h"

enum {
    GRADIENT_BLOCK_ROWS = 256, /* the most positions of one sequence in a gradient block */
    IGNORE_INDEX = -100,       /* the target of a token that the loss mask leaves out, as in PyTorch */
};

/* In fixed point, gradients and losses are multiples of this. */
#define GRADIENT_RESOLUTION 0x1p-44

/* Returns the rows of the gradient block that starts at `row`. No block crosses the end of a sequence. */
HOST_DEVICE Range gradient_block_at(Tensor activations, int64_t row)
{
    return (Range){row, min_i64(GRADIENT_BLOCK_ROWS, activations.length - row % activations.length)};
}

/* Returns the number of gradient blocks in all of the tensor's sequences. */
HOST_DEVICE int64_t gradient_block_count(Tensor activations)
{
    return activations.rows ? activations.rows / activations.length * ceil_div(activations.length, GRADIENT_BLOCK_ROWS)
                            : 0;
}

/* Kernels add their chains to this. A chain whose magnitude is not below `limit` adds nothing, and raises `*overflow`
 * to one more than its element's offset. In fast numerics the sums are fp32 and take every chain as it is, and
 * sum_squares finds their overflows. */
typedef struct {
    Tensor sums; /* int64, in the parameter's shape; absent for a frozen parameter */
    float limit;
    int64_t *overflow;
} GradientAccumulator;
