/* What inference keeps on a rank's device: its weights, and its cache of keys and values. */
#pragma once

#include "models/weights/source.h"
#include "models/weights/streaming/store.h"

/* Whether weights can be left on the disk. They are then divided, even if all stay resident. */
static inline bool residence_can_stream(const Placement *place, const ModelSource *source)
{
    return source->container && place->numerics.choice == NUMERICS_EXACT;
}

/* Takes room for the weights of a matched source, which are left to be loaded. There is a division if it can stream. */
Weights *residence_take_weights(Pool *pool, Streaming streaming, const ModelSource *source, Arena *arena);

/* Collective, for a verified source. */
MUST_CHECK bool residence_load(Pool *pool, const World *world, Streaming streaming, const ModelSource *source,
                               Weights *weights, Error *error);

/* A tensor for each unit, with so many pages. */
const Tensor *residence_take_cache(Pool *pool, const Placement *place, int64_t pages, Arena *arena);
