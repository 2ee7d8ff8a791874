/* Resident weights for inference in exact numerics. Each matrix keeps the dtype that it was stored in, and is packed
 * into panels for the matmul kernels. Vectors are f32. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"

#define STORED_TYPE_MISMATCH "%s: %s holds values that the type in its stored_types cannot; remove that key"

/* Loading needs at most this much host memory. */
enum { PANEL_STORE_STAGING_BYTES = 48 * MIB };

DType stored_type_dtype(StoredType type);

/* Returns the dtype, shape and layout of the partition of the rank that owns `leaves`. */
Tensor panel_store_shape(const ModelSource *source, const ParameterSpec *spec, Leaves leaves);

/* Wraps one tensor for each parameter as Weights. They may be packed or row-major, and never change. */
Weights *fixed_store_create(Pool *pool, Tensor *tensors);

/* Allocates this rank's weights, and leaves them unfilled. The source's weights must be matched. */
Weights *panel_store_create(Pool *pool, const Placement *placement, const ModelSource *source, Arena *arena);

/* Reads and packs the weights, a few MiB at a time. */
MUST_CHECK bool panel_store_load(const Placement *placement, const ModelSource *source, Backend *backend,
                                 Weights *weights, Error *error);
