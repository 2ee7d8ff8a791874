/* Decoding has too few rows to fill a GPU with the tiles of training. Its own kernels find their blocks elsewhere. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* An exact product of few rows with weights in panels. For any other it does nothing, and gives false. */
bool decode_multiply(Backend *backend, const MatmulArgs &args);
bool decode_multiply_experts(Backend *backend, const GroupedMatmulArgs &args);

/* Attention for those segments of a paged cache that have one row. If it cannot, it does nothing and gives false. */
bool decode_attend(Backend *backend, const AttentionArgs &args);
