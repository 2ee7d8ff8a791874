/* Reads the tiles that the data chooses, experts and rows of tables, in the order in which they were announced. Slots
 * beyond those that it needs for that keep the experts that are used most often. */
#pragma once

#include "models/weights/streaming/offload_plan.h"

typedef struct {
    const OffloadPlan *division;
    TileReaders *readers;
    TileSlot *slots;
    struct Tenancy *tenancies;   /* for each slot */
    struct Standing **standings; /* for each parameter that stacks experts, of each tile */
    Pool *pool;
    struct Wish *wishes;
    int64_t taken, started, count, room; /* of the wishes. The last that was taken still has its slot */
    int64_t clock;
} ExpertCache;

/* The readers are the caller's to set. */
ExpertCache expert_cache_create(Pool *pool, const OffloadPlan *division);

/* The tile will be taken, after all those that were announced before it. */
void expert_cache_prefetch(ExpertCache *picks, Parameter parameter, WeightTile tile);

/* Gives up the slot that was taken before. This one may still be filling. */
const TileSlot *expert_cache_acquire(ExpertCache *picks, WeightTile tile);
