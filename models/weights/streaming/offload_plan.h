/* The offload plan for weight streaming. It divides a rank's weights into those that stay resident and tiles that are
 * read from the disk when they are needed, so that the memory budget saves the most reads. It allocates no weights. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"
#include "models/weights/streaming/tile_readers.h"

/* How one parameter is kept. Its rows are counted as in its shard map. */
typedef struct {
    ShardMap shard; /* an adapter's parameter lies in no container, so it has only a shape, and stays resident */
    WeightAccess access;
    int64_t matrix_rows;   /* the rows of one expert, or else all rows */
    int64_t tile_rows;     /* the most in a tile; a new tile starts with each segment and each expert */
    int64_t resident_rows; /* the first so many rows stay in memory */
} ParameterOffload;

typedef struct {
    ParameterOffload *parameters; /* [count]; one that this rank does not hold has no rows */
    int count;
    TileSlotsSize prefetch_slots; /* the prefetcher's, for tiles that are read in order */
    TileSlotsSize cache_slots;    /* the expert cache's, for tiles that the data chooses */
    int64_t reader_staging_bytes; /* for each reader thread */
    int64_t device_tile_bytes;    /* for the tile in use, if the device has memory of its own */

    int64_t resident_bytes;
    int64_t staging_bytes;      /* all slots and buffers that reading needs */
    int64_t expert_cache_bytes; /* further slots, which keep the most used experts */
    int64_t streamed_bytes;     /* read from the disk in every forward pass */
} OffloadPlan;

/* Plans within `budget` bytes. If that is too little, it returns the smallest plan that works. The source, or its base,
 * is a container. `accesses`, [parameter], says how the ops read each parameter, and `on_host` whether the backend
 * computes in host memory. */
OffloadPlan offload_plan_create(Pool *pool, const Placement *placement, const ModelSource *source,
                                const WeightAccess *accesses, bool on_host, int64_t budget);

static inline int64_t offload_plan_bytes(const OffloadPlan *plan)
{
    return plan->resident_bytes + plan->staging_bytes + plan->expert_cache_bytes;
}

static inline bool offload_is_streamed(const ParameterOffload *offload)
{
    return offload->resident_rows < offload->shard.shape.rows;
}

/* Returns the tile that holds a row, whether or not that is resident. */
WeightTile offload_tile_at(const ParameterOffload *offload, int64_t row);
