/* Divides a rank's weights into those that stay resident and tiles that are read when they are needed, so that the
 * memory for weights saves the most reads. It only plans, and takes no memory for them. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/streaming/tile_readers.h"

/* What becomes of one parameter. Its rows are its holding's. */
typedef struct {
    ShardMap shard;
    WeightAccess access;
    int64_t matrix_rows;   /* of an expert; else all */
    int64_t tile_rows;     /* at most; tiles start afresh with each run and each expert */
    int64_t resident_rows; /* the first so many */
} ParameterOffload;

typedef struct {
    ParameterOffload *parameters; /* for each parameter; one that this rank does not hold has no rows */
    int count;
    TileSlotsSize prefetch_slots; /* for tiles that are swept */
    TileSlotsSize cache_slots;    /* for tiles that the data chooses, and to keep those of much used experts */
    int64_t reader_staging_bytes; /* of each reader */
    int64_t device_tile_bytes;    /* for the tile in use, where the device has memory of its own */

    int64_t resident_bytes, staging_bytes, expert_cache_bytes; /* in bytes */
    int64_t streamed_bytes;                                    /* bytes that every pass reads */
} OffloadPlan;

/* Within `bytes`, unless that is too little, when it is the smallest division that works. `uses` has an entry for each
 * parameter. */
OffloadPlan offload_plan_create(Pool *pool, const Placement *place, const Container *container,
                                const WeightAccess *uses, bool on_host, int64_t bytes);

static inline int64_t offload_plan_bytes(const OffloadPlan *division)
{
    return division->resident_bytes + division->staging_bytes + division->expert_cache_bytes;
}

static inline bool offload_is_streamed(const ParameterOffload *portion)
{
    return portion->resident_rows < portion->shard.shape.rows;
}

/* The tile that holds a row, resident or not. */
WeightTile offload_tile_at(const ParameterOffload *portion, int64_t row);
