/* The ways in which a rank can keep its weights. Both take their device memory from `arena` and leave it unfilled. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"

/* Every weight that this rank computes with stays in memory. After an update, the other data ranks' shards arrive
 * while the next step begins. */
TrainableWeights *zero1_store_create(Pool *pool, const Placement *place, Backend *backend, Arena *arena);

/* Only this rank's shards stay in memory. Two units at a time are gathered into `buffers`: one in use, one arriving. */
TrainableWeights *fsdp_store_create(Pool *pool, const Placement *place, Backend *backend, Arena *arena, Arena *buffers);
