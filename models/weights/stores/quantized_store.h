/* A container's weights for inference in fast numerics, with weight-only quantization. Matrices in int8 or FP8 stay
 * packed, for the kernels to dequantize, and everything else becomes bf16. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"

/* Allocates this rank's weights, and leaves them unfilled. */
Weights *quantized_store_create(Pool *pool, const Placement *placement, const ModelSource *source, Arena *arena);

/* Copies the quantized matrices as they are, and casts the rest. */
MUST_CHECK bool quantized_store_load(const Placement *placement, const ModelSource *source, Backend *backend,
                                     Weights *weights, Error *error);
