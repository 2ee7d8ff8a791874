/* The products of fast numerics: bf16 operands, on the tensor cores. */
#pragma once

#include "kernels/cuda/groups.cuh"

/* Dense ones, by cuBLASLt wherever it has an algorithm. The weights may be int8 or FP8, in panels. */
void fast_multiply(Backend *backend, const CublasProduct &product);

/* By kernels of ours. They take the experts' products, for which cuBLAS would need each expert's count of rows on the
 * host, which would then wait for the device in every layer. With no bounds for the groups, a product is dense. */
void grouped_multiply(Backend *backend, const GroupedMatmulArgs &args);
void grouped_multiply_quantized(Backend *backend, const GroupedMatmulArgs &args);
void grouped_sum_tokens(Backend *backend, const GroupedWeightGradientArgs &args);

/* The shifts of such a product, grouped or dense. */
template <int ROWS> int64_t product_shift_count(const GroupedMatmulArgs &args)
{
    return args.groups.offsets.data ? shift_count<ROWS>(args) : ceil_div(args.out.rows, ROWS);
}

template <int ROWS> DEVICE Shift product_shift_find(const GroupedMatmulArgs &args, int number)
{
    if (args.groups.offsets.data)
        return shift_find<ROWS>(args, number);
    return {0, number * ROWS, (int)min_i64((int64_t)(number + 1) * ROWS, args.out.rows)};
}
