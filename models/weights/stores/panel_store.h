/* Weights for inference in exact numerics. Each matrix stays in the type that it was stored in, and lies in panels, as
 * the kernels read it. Vectors are floats. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"

#define STORED_TYPE_MISMATCH "%s: %s holds values that the type in its stored_types cannot; remove that key"

/* The most of the host's memory that loading passes through. */
enum { PANEL_STORE_STAGING_BYTES = 48 * MIB };

DType stored_type_dtype(StoredType type);

/* Of what the owner of `leaves` holds of a parameter. */
Tensor panel_store_shape(const ModelSource *source, const ParameterSpec *spec, Leaves leaves);

/* Hands out a tensor for each parameter, in panels or in rows, that is all there and never changes. */
Weights *fixed_store_create(Pool *pool, Tensor *tensors);

/* Takes room for all that this rank computes with, and leaves it unfilled. The source's weights must be open. */
Weights *panel_store_create(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena);

/* Fills them, through a few MiB of the host's memory. */
MUST_CHECK bool panel_store_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights,
                                 Error *error);
