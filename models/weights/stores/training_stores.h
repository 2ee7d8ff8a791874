/* The two ways in which data-parallel ranks keep weights in training. Each allocates device memory from `arena`, and
 * leaves it unfilled. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"

/* ZeRO-1: every rank keeps all of its weights resident, and updates only its own shard of them. The other ranks' shards
 * are all-gathered while the next step begins. */
TrainableWeights *zero1_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena);

/* FSDP (ZeRO-3): a rank keeps only its own shards. Two units at a time are all-gathered into `buffer_arena`: one in
 * use, and one prefetched. */
TrainableWeights *fsdp_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena,
                                    Arena *buffer_arena);
