/* Weights for inference in exact numerics. Each matrix stays in the type that it was stored in, and lies in panels, as
 * the kernels read it. Vectors are floats. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/source.h"

#define PANELS_MISTYPED "%s: %s holds values that the type in its stored_types cannot; remove that key"

/* The most of the host's memory that loading passes through. */
enum { PANELS_LOAD_BYTES = 48 * MIB };

DType panels_dtype(StoredType type);

/* Of what the owner of `leaves` holds of a parameter. */
Tensor panels_shape(const ModelSource *source, const ParameterSpec *spec, Leaves leaves);

/* Hands out a tensor for each parameter, in panels or in rows, that is all there and never changes. */
Weights *weights_fixed(Pool *pool, const Placement *place, Tensor *tensors);

/* Takes room for all that this rank computes with, and leaves it unfilled. The source's weights must be open. */
Weights *weights_in_panels(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena);

/* Fills them, through a few MiB of the host's memory. */
MUST_CHECK bool panels_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights,
                            Error *error);
