/* Matmuls, dense and grouped. This file chooses among the implementations in matmul/: bf16 activations mean fast
 * numerics, and fp32 ones exact numerics. */
#include "kernels/cuda/matmul/exact.cuh"
#include "kernels/cuda/matmul/fast.cuh"

void cuda_matmul(Backend *backend, const MatmulArgs *args)
{
    if (!tensor_numel(args->out))
        return;
    if (args->a.dtype == DTYPE_BF16)
        fast_matmul(backend, {.out = args->out,
                              .a = args->a,
                              .b = args->b,
                              .b_transposed = args->b_transposed,
                              .accumulates = args->accumulates});
    else if (!decode_matmul(backend, *args))
        exact_matmul(backend, *args);
}

void cuda_weight_gradient(Backend *backend, const WeightGradientArgs *args)
{
    if (!tensor_numel(args->accumulator.sums) || !args->x.rows)
        return;
    if (args->x.dtype != DTYPE_BF16) {
        exact_weight_gradient(backend, *args);
        return;
    }
    FastMatmul matmul = {
        .out = args->accumulator.sums,
        .a = args->d_out,
        .b = args->x,
        .a_transposed = true,
        .accumulates = !args->overwrites,
    };
    fast_matmul(backend, matmul);
}

void cuda_grouped_matmul(Backend *backend, const GroupedMatmulArgs *args)
{
    if (args->a.dtype == DTYPE_BF16) {
        grouped_matmul_fast(backend, *args);
        return;
    }
    if (!decode_grouped_matmul(backend, *args))
        grouped_matmul_exact(backend, *args);
    grouped_int8_scales_apply(backend, *args);
}

void cuda_grouped_weight_gradient(Backend *backend, const GroupedWeightGradientArgs *args)
{
    if (args->x.dtype == DTYPE_BF16)
        grouped_weight_gradient_bf16(backend, *args);
    else
        grouped_weight_gradient_exact(backend, *args);
}
