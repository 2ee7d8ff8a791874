#include "models/weights/streaming/streaming_store.h"

#include <stdio.h>
#include <unistd.h>

#include "core/config/json.h"
#include "models/weights/stores/packing.h"
#include "models/weights/streaming/expert_cache.h"
#include "models/weights/streaming/prefetcher.h"

/* The ops count a parameter's own rows, and everything below here those of its holding. */
typedef struct {
    Weights interface;
    TileSource tiles;
    StreamingConfig streaming;
    TileReaders *readers;
    Prefetcher ring;
    ExpertCache picks;
    void *on_device;
    int64_t bytes_loaded;
} Store;

static Store *store_of(TileSource *source)
{
    return (Store *)((char *)source - offsetof(Store, tiles));
}

static const ParameterOffload *portion_of(const Store *store, Parameter parameter)
{
    return &store->streaming.plan->parameters[parameter.index];
}

static Range rows_padded(const Store *store, Parameter parameter, Range rows)
{
    return packing_padded_rows(placement_spec(store->streaming.placement, parameter), rows);
}

static int64_t store_reach(TileSource *source, Parameter parameter, Range rows)
{
    const Store *store = store_of(source);
    const ParameterOffload *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (range_end(padded) <= portion->resident_rows)
        return rows.count;
    if (padded.first < portion->resident_rows)
        return portion->resident_rows - padded.first;
    return min_i64(rows.count, range_end(offload_tile_at(portion, padded.first).rows) - padded.first);
}

/* An expert's last tile takes the rows that fill up its panel along. */
static WeightTile tile_of(const ParameterOffload *portion, WeightAccess use, Range padded)
{
    return use == ACCESS_ROWS ? (WeightTile){&portion->shard, padded} : offload_tile_at(portion, padded.first);
}

static void store_announce(TileSource *source, Parameter parameter, WeightAccess use, Range rows)
{
    Store *store = store_of(source);
    const ParameterOffload *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (padded.first >= portion->resident_rows)
        expert_cache_prefetch(&store->picks, parameter, tile_of(portion, use, padded));
}

static void slot_await(Store *store, const TileSlot *slot)
{
    Error error;
    if (tile_readers_wait(store->readers, slot, &error))
        return;
    Log log = *store->streaming.log;
    log.enabled = true;
    fflush(stdout);
    log_notice(&log, "%s", error.message);
    event_log_write(store->streaming.event_log, "failure",
                    json_pack("{s:o}", "message", json_string_lossy(error.message)));
    _exit(ERROR_FAILED);
}

static Tensor store_acquire(TileSource *source, Parameter parameter, WeightAccess use, Range rows)
{
    Store *store = store_of(source);
    Backend *backend = store->streaming.backend;
    const ParameterOffload *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (range_end(padded) <= portion->resident_rows)
        return tensor_slice_rows(store->interface.shards[parameter.index], padded);

    const TileSlot *slot = use == ACCESS_SEQUENTIAL
                               ? prefetcher_acquire(&store->ring, parameter, padded.first)
                               : expert_cache_acquire(&store->picks, tile_of(portion, use, padded));
    slot_await(store, slot);
    Tensor tile = tensor_slice_rows(slot->view, (Range){0, rows.count});
    if (backend->host_memory)
        return tile;
    /* The stream's order keeps this from the kernel before, and the wait frees the slot. */
    tile.data = store->on_device;
    backend_upload(backend, tile, slot->view.data);
    backend_synchronize(backend, STREAM_COMPUTE);
    return tile;
}

static Tensor resident_acquire(Weights *weights, int unit, Parameter parameter)
{
    return weights->shards[parameter.index];
}

Weights *streaming_store_create(Pool *pool, StreamingConfig streaming, Arena *arena)
{
    const OffloadPlan *division = streaming.plan;
    Tensor *resident = POOL_NEW(pool, Tensor, division->count);
    bool *streamed = POOL_NEW(pool, bool, division->count);
    for (int i = 0; i < division->count; i++) {
        const ParameterOffload *portion = &division->parameters[i];
        streamed[i] = offload_is_streamed(portion) || (portion->shard.shape.dtype == DTYPE_I8 &&
                                                       portion->access & (ACCESS_SEQUENTIAL | ACCESS_EXPERTS));
        resident[i] =
            arena_alloc_tensor(arena, tensor_slice_rows(portion->shard.shape, (Range){0, portion->resident_rows}));
    }
    Store *store = POOL_NEW(pool, Store, 1);
    *store = (Store){
        .interface = {.acquire = resident_acquire, .shards = resident, .tiles = &store->tiles},
        .tiles = {.is_tiled = streamed, .tile_rows = store_reach, .prefetch = store_announce, .acquire = store_acquire},
        .streaming = streaming,
        .on_device = arena_alloc(arena, division->device_tile_bytes)};
    return &store->interface;
}

bool streaming_store_start(Pool *pool, Weights *weights, Error *error)
{
    Store *store = (Store *)weights;
    const OffloadPlan *division = store->streaming.plan;
    for (int i = 0; i < division->count; i++)
        if (division->parameters[i].resident_rows &&
            !shard_map_load(&division->parameters[i].shard, store->streaming.backend, weights->shards[i],
                            &store->bytes_loaded, error))
            return false;
    if (!division->staging_bytes)
        return true;
    store->ring = prefetcher_create(pool, division);
    store->picks = expert_cache_create(pool, division);
    store->readers = store->ring.readers = store->picks.readers =
        tile_readers_start(pool, division->reader_staging_bytes);
    return true;
}

ReadStats streaming_store_stats(Weights *weights)
{
    Store *store = (Store *)weights;
    ReadStats totals = store->readers ? tile_readers_stats(store->readers) : (ReadStats){0};
    totals.bytes_read += store->bytes_loaded;
    return totals;
}
