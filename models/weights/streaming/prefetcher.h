/* The prefetcher reads ahead the tiles that matmuls go through in order, into a ring of slots. It predicts that each
 * parameter is followed by the one that followed it last time, so it runs on into the next forward pass. A wrong
 * prediction costs only time. */
#pragma once

#include "models/weights/streaming/offload_plan.h"

typedef struct {
    const OffloadPlan *plan;
    TileReaders *readers;

    TileSlot *slots;
    int64_t head;  /* the position in the ring of the oldest slot */
    int64_t count; /* the slots from there on that are in use or being filled */

    int *successors;    /* [parameter]: the parameter that is predicted to come next */
    int last_parameter; /* of the tile that was acquired last, or -1 */
    int next_parameter; /* of the next tile to read */
    int64_t next_row;
} Prefetcher;

/* Allocates the slots. The caller must then set `readers`. */
Prefetcher prefetcher_create(Pool *pool, const OffloadPlan *plan);

/* Returns the slot for the tile at `row`, which may still be filling, and releases the slot that it returned last. */
const TileSlot *prefetcher_acquire(Prefetcher *prefetcher, Parameter parameter, int64_t row);
