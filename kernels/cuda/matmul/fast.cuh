/* The matmuls of fast numerics: bf16 operands, on the tensor cores. */
#pragma once

#include "kernels/cuda/matmul/expert_tiles.cuh"

/* Runs a dense matmul, by cuBLASLt wherever that has an algorithm. The weights may be int8 or FP8, in panels. */
void fast_matmul(Backend *backend, const FastMatmul &matmul);

/* These are our own kernels. They run the grouped matmuls, for which cuBLAS would need each expert's row count on
 * the host, which would then wait for the device in every layer. If the groups have no offsets, the matmul is dense. */
void grouped_matmul_fast(Backend *backend, const GroupedMatmulArgs &args);
void grouped_weight_gradient_bf16(Backend *backend, const GroupedWeightGradientArgs &args);

/* This is grouped_matmul_fast for a b^T with b in int8 or FP8. */
void grouped_matmul_quantized(Backend *backend, const GroupedMatmulArgs &args);

/* These count and find the row tiles of such a matmul, grouped or dense. */
template <int ROWS> int64_t row_tile_count(const GroupedMatmulArgs &args)
{
    return args.groups.offsets.data ? expert_tile_count<ROWS>(args) : ceil_div(args.out.rows, ROWS);
}

template <int ROWS> DEVICE ExpertTile row_tile_find(const GroupedMatmulArgs &args, int number)
{
    if (args.groups.offsets.data)
        return expert_tile_find<ROWS>(args, number);
    return {0, number * ROWS, (int)min_i64((int64_t)(number + 1) * ROWS, args.out.rows)};
}
