/* Reads ahead the tiles that products sweep through. It expects each parameter to be followed by the one that followed
 * it last time, so it runs on across the end of a pass, and a wrong guess costs only time. */
#pragma once

#include "models/weights/streaming/offload_plan.h"

typedef struct {
    const OffloadPlan *division;
    TileReaders *readers;
    TileSlot *slots;
    int64_t first, count; /* of the slots that are in use or on their way, in their order */
    int *followers;       /* for each parameter */
    int swept;            /* the parameter of the first slot, once that has been taken; or -1 */
    int ahead;            /* the parameter of the next tile to read, and its row */
    int64_t ahead_row;
} Prefetcher;

/* The readers are the caller's to set. */
Prefetcher prefetcher_create(Pool *pool, const OffloadPlan *division);

/* Gives up the slot that was taken before. This one may still be filling. */
const TileSlot *prefetcher_acquire(Prefetcher *ring, Parameter parameter, int64_t row);
