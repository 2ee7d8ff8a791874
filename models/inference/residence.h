/* What inference keeps on a rank's device: its weights, and its cache of keys and values. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/source.h"

/* Takes room for the weights of an open source, which are left to be loaded. */
Weights *residence_take_weights(Pool *pool, const Placement *place, Backend *backend, const ModelSource *source,
                                Arena *arena);

/* Collective. */
MUST_CHECK bool residence_load(Pool *pool, Log *log, const World *world, const Placement *place, Backend *backend,
                               ModelSource *source, Weights *weights, Error *error);

/* A tensor for each unit, with so many pages. */
const Tensor *residence_take_cache(Pool *pool, const Placement *place, int64_t pages, Arena *arena);
