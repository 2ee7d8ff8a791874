/* What inference keeps on a rank's device: its weights, and its cache of keys and values. */
#pragma once

#include "models/weights/sources/source.h"
#include "models/weights/streaming/streaming_store.h"

/* Whether weights can be left on the disk. They are then divided, even if all stay resident. */
static inline bool model_loader_can_stream(const Placement *place, const ModelSource *source)
{
    return source->container && place->numerics.choice == NUMERICS_EXACT;
}

/* Takes room for the weights of a matched source, which are left to be loaded. There is a division if it can stream. */
Weights *model_loader_alloc(Pool *pool, StreamingConfig streaming, const ModelSource *source, Arena *arena);

/* Collective, for a verified source. */
MUST_CHECK bool model_loader_read(Pool *pool, const World *world, StreamingConfig streaming, const ModelSource *source,
                                  Weights *weights, Error *error);

/* A tensor for each unit, with so many pages. */
const Tensor *kv_cache_alloc(Pool *pool, const Placement *place, int64_t pages, Arena *arena);
