/* A pool of threads that read tiles of weights from a container while the caller computes. Only one thread may call
 * these functions. */
#pragma once

#include "models/weights/container/shard_map.h"

enum { TILE_READER_THREADS = 4 };

/* Some rows of a shard, all in one of its segments and of one expert. */
typedef struct {
    const ShardMap *shard;
    Range rows;
} WeightTile;

static inline bool weight_tiles_equal(WeightTile a, WeightTile b)
{
    return a.shard == b.shard && a.rows.first == b.rows.first && a.rows.count == b.rows.count;
}

/* A buffer in host memory for one tile. */
typedef struct TileSlot {
    char *memory; /* aligned for direct I/O */
    WeightTile tile;
    Tensor view; /* the tile's values, once the slot is filled */

    /* Only the readers use the rest. */
    enum { SLOT_IDLE, SLOT_QUEUED, SLOT_FILLING } state;
    struct TileSlot *next;
} TileSlot;

typedef struct {
    int64_t count, slot_bytes;
} TileSlotsSize;

/* Allocates slots, with their memory. */
TileSlot *tile_slots_alloc(Pool *pool, TileSlotsSize size);

typedef struct {
    int64_t bytes_read;
    double stall_seconds; /* how long the caller has waited for reads */
} ReadStats;

typedef struct TileReaders TileReaders;

/* Starts the threads. Each gets `staging_bytes` to repack tiles that cannot be used as they are stored. They end with
 * the pool, which must free no slot before them. */
TileReaders *tile_readers_start(Pool *pool, int64_t staging_bytes);

/* Queues a read of `tile` into an idle slot. An urgent read goes ahead of all that are not. */
void tile_readers_submit(TileReaders *readers, TileSlot *slot, WeightTile tile, bool urgent);

/* Waits until the slot is filled. It fails if any read has failed. */
MUST_CHECK bool tile_readers_wait(TileReaders *readers, const TileSlot *slot, Error *error);

/* Withdraws the slot's read, or waits for it if it has begun. The slot is idle when this returns. */
void tile_readers_cancel(TileReaders *readers, TileSlot *slot);

ReadStats tile_readers_stats(TileReaders *readers);
