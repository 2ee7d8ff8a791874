/* Weights for inference in exact numerics. Each matrix stays in the type that it was stored in, and lies in panels, as
 * the kernels read it. Vectors are floats. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/source.h"

/* Takes room for all that this rank computes with, and leaves it unfilled. The source's weights must be open. */
Weights *weights_in_panels(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena);

/* Fills them, through a few MiB of the host's memory. */
MUST_CHECK bool panels_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights,
                            Error *error);
