/* The TileSource of weight streaming. It serves a tile from the resident rows, the prefetcher or the expert cache. */
#include "models/weights/streaming/streaming_store.h"

#include <stdio.h>
#include <unistd.h>

#include "core/config/json.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"
#include "models/weights/streaming/expert_cache.h"
#include "models/weights/streaming/prefetcher.h"

typedef struct {
    Weights interface;
    TileSource tiles;
    StreamingConfig config;
    TileReaders *readers;
    Prefetcher prefetcher;
    ExpertCache expert_cache;
    void *device_tile;
    int64_t bytes_loaded;
} StreamingStore;

static StreamingStore *store_of(TileSource *source)
{
    return (StreamingStore *)((char *)source - offsetof(StreamingStore, tiles));
}

static const ParameterOffload *offload_of(const StreamingStore *store, Parameter parameter)
{
    return &store->config.plan->parameters[parameter.index];
}

/* Ops count a parameter's own rows. The plan and the readers also count those that pad each expert to whole panels. */
static Range rows_padded(const StreamingStore *store, Parameter parameter, Range rows)
{
    return packing_padded_rows(placement_spec(store->config.placement, parameter), rows);
}

static int64_t store_tile_rows(TileSource *source, Parameter parameter, Range rows)
{
    const StreamingStore *store = store_of(source);
    const ParameterOffload *offload = offload_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (range_end(padded) <= offload->resident_rows)
        return rows.count;
    if (padded.first < offload->resident_rows)
        return offload->resident_rows - padded.first;
    return min_i64(rows.count, range_end(offload_tile_at(offload, padded.first).rows) - padded.first);
}

/* An embedding lookup reads just the panel that it asks for. An expert's last tile includes its padding. */
static WeightTile tile_of(const ParameterOffload *offload, WeightAccess access, Range padded)
{
    return access == ACCESS_ROWS ? (WeightTile){&offload->shard, padded} : offload_tile_at(offload, padded.first);
}

static void store_prefetch(TileSource *source, Parameter parameter, WeightAccess access, Range rows)
{
    StreamingStore *store = store_of(source);
    const ParameterOffload *offload = offload_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (padded.first >= offload->resident_rows)
        expert_cache_prefetch(&store->expert_cache, parameter, tile_of(offload, access, padded));
}

static void slot_wait_or_exit(StreamingStore *store, const TileSlot *slot)
{
    Error error;
    if (tile_readers_wait(store->readers, slot, &error))
        return;
    Log log = *store->config.log;
    log.enabled = true;
    fflush(stdout);
    log_notice(&log, "%s", error.message);
    event_log_write(store->config.event_log, "failure",
                    json_pack("{s:o}", "message", json_string_lossy(error.message)));
    _exit(ERROR_FAILED);
}

static Tensor store_acquire(TileSource *source, Parameter parameter, WeightAccess access, Range rows)
{
    StreamingStore *store = store_of(source);
    Backend *backend = store->config.backend;
    const ParameterOffload *offload = offload_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    /* A tile leaves out an expert's padding, since a matmul writes a column for each of its rows. */
    if (range_end(padded) <= offload->resident_rows)
        return tensor_slice_rows(store->interface.shards[parameter.index], (Range){padded.first, rows.count});

    const TileSlot *slot = access == ACCESS_SEQUENTIAL
                               ? prefetcher_acquire(&store->prefetcher, parameter, padded.first)
                               : expert_cache_acquire(&store->expert_cache, tile_of(offload, access, padded));
    slot_wait_or_exit(store, slot);
    Tensor tile = tensor_slice_rows(slot->view, (Range){0, rows.count});
    if (backend->host_memory)
        return tile;
    /* Stream order keeps this upload from overwriting the tile of the kernel before. The wait then frees the slot. */
    tile.data = store->device_tile;
    backend_upload(backend, tile, slot->view.data);
    backend_synchronize(backend, STREAM_COMPUTE);
    return tile;
}

static Tensor resident_acquire(Weights *weights, int unit, Parameter parameter)
{
    return weights->shards[parameter.index];
}

Weights *streaming_store_create(Pool *pool, StreamingConfig config, Arena *arena)
{
    const OffloadPlan *plan = config.plan;
    Tensor *resident = POOL_NEW(pool, Tensor, plan->count);
    bool *is_tiled = POOL_NEW(pool, bool, plan->count);
    for (int i = 0; i < plan->count; i++) {
        const ParameterOffload *offload = &plan->parameters[i];
        is_tiled[i] = offload_is_streamed(offload);
        resident[i] =
            arena_alloc_tensor(arena, tensor_slice_rows(offload->shard.shape, (Range){0, offload->resident_rows}));
    }
    StreamingStore *store = POOL_NEW(pool, StreamingStore, 1);
    *store = (StreamingStore){.interface = {.acquire = resident_acquire, .shards = resident, .tiles = &store->tiles},
                              .tiles = {.is_tiled = is_tiled,
                                        .tile_rows = store_tile_rows,
                                        .prefetch = store_prefetch,
                                        .acquire = store_acquire},
                              .config = config,
                              .device_tile = arena_alloc(arena, plan->device_tile_bytes)};
    return &store->interface;
}

static bool resident_rows_load(Pool *pool, StreamingStore *store, Error *error)
{
    const StreamingConfig *config = &store->config;
    const OffloadPlan *plan = config->plan;
    Tensor *of_adapter = POOL_NEW(pool, Tensor, plan->count);
    for (int i = 0; i < plan->count; i++) {
        const ShardMap *shard = &plan->parameters[i].shard;
        Tensor resident = store->interface.shards[i];
        if (!shard->container)
            of_adapter[i] = resident;
        else if (resident.rows && !shard_map_load(shard, config->backend, 0, resident, &store->bytes_loaded, error))
            return false;
    }
    return !config->placement->model->lora ||
           panel_store_load(config->placement, config->source, config->backend, of_adapter, NULL, error);
}

bool streaming_store_start(Pool *pool, Weights *weights, Error *error)
{
    StreamingStore *store = (StreamingStore *)weights;
    const OffloadPlan *plan = store->config.plan;
    if (!resident_rows_load(pool, store, error))
        return false;
    if (!plan->staging_bytes)
        return true;
    store->prefetcher = prefetcher_create(pool, plan);
    store->expert_cache = expert_cache_create(pool, plan);
    /* The readers are started last, so that the pool stops them before it frees their slots. */
    store->readers = tile_readers_start(pool, plan->reader_staging_bytes);
    store->prefetcher.readers = store->readers;
    store->expert_cache.readers = store->readers;
    return true;
}

ReadStats streaming_store_stats(Weights *weights)
{
    StreamingStore *store = (StreamingStore *)weights;
    ReadStats stats = store->readers ? tile_readers_stats(store->readers) : (ReadStats){0};
    stats.bytes_read += store->bytes_loaded;
    return stats;
}
