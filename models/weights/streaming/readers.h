/* Threads that fill slots from a container while the caller computes. Only one thread may call these. */
#pragma once

#include "models/weights/holding.h"

enum { READER_COUNT = 4 };

/* Rows of one run of a holding, and of one expert. */
typedef struct {
    const Holding *holding;
    Range rows;
} Tile;

static inline bool tiles_equal(Tile a, Tile b)
{
    return a.holding == b.holding && a.rows.first == b.rows.first && a.rows.count == b.rows.count;
}

typedef struct Slot {
    char *memory; /* aligned, with room for a tile */
    Tile tile;
    Tensor view; /* once it is filled */

    /* The readers'. */
    enum { SLOT_IDLE, SLOT_QUEUED, SLOT_FILLING } state;
    struct Slot *next;
} Slot;

typedef struct {
    int64_t slots, slot_bytes;
} Slots;

/* With their memory. */
Slot *slots_create(Pool *pool, Slots size);

typedef struct {
    int64_t bytes_read;
    double stall_seconds; /* for which the caller has waited */
} ReadTotals;

typedef struct Readers Readers;

/* `room_bytes` is for each thread to rearrange tiles that do not lie ready. They end with the pool, which must free no
 * slot before them. */
Readers *readers_open(Pool *pool, int64_t room_bytes);

/* An urgent slot goes ahead of all that are not. */
void readers_fill(Readers *readers, Slot *slot, Tile tile, bool urgent);

/* Fails if any read has. */
MUST_CHECK bool readers_await(Readers *readers, const Slot *slot, Error *error);

/* The slot is no longer wanted, and is free when this returns. */
void readers_recall(Readers *readers, Slot *slot);

ReadTotals readers_totals(Readers *readers);
