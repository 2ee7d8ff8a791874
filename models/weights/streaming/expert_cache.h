/* The expert cache reads the tiles that the data chooses: the experts that an MoE router picked, and rows of embedding
 * tables. Slots beyond those that the reads need keep the experts that are used most often (LFU). */
#pragma once

#include "models/weights/streaming/offload_plan.h"

typedef struct {
    Pool *pool;
    const OffloadPlan *plan;
    TileReaders *readers;

    TileSlot *slots;
    struct ExpertCacheEntry *entries; /* [slot] */
    struct TileUsage **usage;         /* [parameter][tile]; NULL for a parameter that has no streamed experts */
    int64_t clock;                    /* counts the reads */

    /* The queue of tiles that were prefetched. The one that was acquired last still pins its slot. */
    struct TileRequest *requests;
    int64_t acquired, started, count, capacity;
} ExpertCache;

/* Allocates the slots. The caller must then set `readers`. */
ExpertCache expert_cache_create(Pool *pool, const OffloadPlan *plan);

/* Queues a tile. Tiles must be acquired in the order in which they were queued. */
void expert_cache_prefetch(ExpertCache *cache, Parameter parameter, WeightTile tile);

/* Returns the tile's slot, which may still be filling, and releases the slot that it returned last. */
const TileSlot *expert_cache_acquire(ExpertCache *cache, WeightTile tile);
