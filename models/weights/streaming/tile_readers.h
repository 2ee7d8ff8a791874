/* Threads that fill slots from a container while the caller computes. Only one thread may call these. */
#pragma once

#include "models/weights/container/shard_map.h"

enum { TILE_READER_THREADS = 4 };

/* Rows of one run of a holding, and of one expert. */
typedef struct {
    const ShardMap *shard;
    Range rows;
} WeightTile;

static inline bool weight_tiles_equal(WeightTile a, WeightTile b)
{
    return a.shard == b.shard && a.rows.first == b.rows.first && a.rows.count == b.rows.count;
}

typedef struct TileSlot {
    char *memory; /* aligned, with room for a tile */
    WeightTile tile;
    Tensor view; /* once it is filled */

    /* The readers'. */
    enum { SLOT_IDLE, SLOT_QUEUED, SLOT_FILLING } state;
    struct TileSlot *next;
} TileSlot;

typedef struct {
    int64_t count, slot_bytes;
} TileSlotsSize;

/* With their memory. */
TileSlot *tile_slots_alloc(Pool *pool, TileSlotsSize size);

typedef struct {
    int64_t bytes_read;
    double stall_seconds; /* for which the caller has waited */
} ReadStats;

typedef struct TileReaders TileReaders;

/* `room_bytes` is for each thread to rearrange tiles that do not lie ready. They end with the pool, which must free no
 * slot before them. */
TileReaders *tile_readers_start(Pool *pool, int64_t room_bytes);

/* An urgent slot goes ahead of all that are not. */
void tile_readers_submit(TileReaders *readers, TileSlot *slot, WeightTile tile, bool urgent);

/* Fails if any read has. */
MUST_CHECK bool tile_readers_wait(TileReaders *readers, const TileSlot *slot, Error *error);

/* The slot is no longer wanted, and is free when this returns. */
void tile_readers_cancel(TileReaders *readers, TileSlot *slot);

ReadStats tile_readers_stats(TileReaders *readers);
