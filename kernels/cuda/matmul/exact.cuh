/* The matmuls of exact numerics: fp32 fma chains in the reference's order. */
#pragma once

#include "kernels/cuda/common/kernel.cuh"

void exact_matmul(Backend *backend, const MatmulArgs &args);
void exact_weight_gradient(Backend *backend, const WeightGradientArgs &args);
void grouped_matmul_exact(Backend *backend, const GroupedMatmulArgs &args);
void grouped_weight_gradient_exact(Backend *backend, const GroupedWeightGradientArgs &args);

/* Multiplies the sums of a grouped a b^T by their scales, if its weights are int8. */
void grouped_int8_scales_apply(Backend *backend, const GroupedMatmulArgs &args);

/* Decoding has too few rows to fill a GPU with the tiles of training. These take a b^T with few rows, and b in panels.
 * For any other matmul they do nothing, and return false. */
bool decode_matmul(Backend *backend, const MatmulArgs &args);
bool decode_grouped_matmul(Backend *backend, const GroupedMatmulArgs &args);
