/* A container's weights for inference in fast numerics. Matrices in int8 or FP8 stay in their panels, for kernels to
 * widen, and everything else becomes bf16. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"

/* Takes room for all that this rank computes with, and leaves it unfilled. */
Weights *quantized_store_create(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena);

MUST_CHECK bool quantized_store_load(const Placement *place, const ModelSource *source, Backend *backend,
                                     Weights *weights, Error *error);
