#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_bias_forward(Backend *backend, const BiasOrScaleArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++)
        for (int64_t j = 0; j < args->x.columns; j++) {
            float *x = float_row(args->x, i) + j;
            *x = args->multiplies ? *x * *float_row(args->vector, j) : *x + *float_row(args->vector, j);
        }
}

void reference_bias_backward(Backend *backend, const BiasBackwardArgs *args)
{
    for (Range block = {0}; range_end(block) < args->d_out.rows;) {
        block = gradient_block_at(args->d_out, range_end(block));
        for (int64_t j = 0; j < args->d_out.columns; j++) {
            float chain = 0.0f;
            for (int64_t token = block.first; token < range_end(block); token++)
                chain += float_row(args->d_out, token)[j];
            sink_add(&args->accumulator, j, chain);
        }
    }
}
