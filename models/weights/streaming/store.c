#include "models/weights/streaming/store.h"

#include <stdio.h>
#include <unistd.h>

#include "core/json.h"
#include "models/weights/packing.h"
#include "models/weights/streaming/picks.h"
#include "models/weights/streaming/ring.h"

/* The ops count a parameter's own rows, and everything below here those of its holding. */
typedef struct {
    Weights interface;
    Streaming streaming;
    Readers *readers;
    Ring ring;
    Picks picks;
    void *on_device;
    int64_t bytes_loaded;
} Store;

static const Portion *portion_of(const Store *store, Parameter parameter)
{
    return &store->streaming.division->portions[parameter.index];
}

static Range rows_padded(const Store *store, Parameter parameter, Range rows)
{
    return packing_padded_rows(placement_spec(store->streaming.place, parameter), rows);
}

static int64_t store_reach(Weights *weights, Parameter parameter, Range rows)
{
    const Store *store = (const Store *)weights;
    const Portion *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (range_end(padded) <= portion->resident_rows)
        return rows.count;
    if (padded.first < portion->resident_rows)
        return portion->resident_rows - padded.first;
    return min_i64(rows.count, range_end(portion_tile_at(portion, padded.first).rows) - padded.first);
}

/* An expert's last tile takes the rows that fill up its panel along. */
static Tile tile_of(const Portion *portion, Use use, Range padded)
{
    return use == USE_ROWS ? (Tile){&portion->holding, padded} : portion_tile_at(portion, padded.first);
}

static void store_announce(Weights *weights, Parameter parameter, Use use, Range rows)
{
    Store *store = (Store *)weights;
    const Portion *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (padded.first >= portion->resident_rows)
        picks_announce(&store->picks, parameter, tile_of(portion, use, padded));
}

static void slot_await(Store *store, const Slot *slot)
{
    Error error;
    if (readers_await(store->readers, slot, &error))
        return;
    Log log = *store->streaming.log;
    log.enabled = true;
    fflush(stdout);
    log_notice(&log, "%s", error.message);
    journal_note(store->streaming.journal, "failure", json_pack("{s:o}", "message", json_text(error.message)));
    _exit(ERROR_FAILED);
}

static Tensor store_acquire(Weights *weights, int unit, Parameter parameter, Use use, Range rows)
{
    Store *store = (Store *)weights;
    Backend *backend = store->streaming.backend;
    const Portion *portion = portion_of(store, parameter);
    Range padded = rows_padded(store, parameter, rows);
    if (range_end(padded) <= portion->resident_rows)
        return tensor_rows(weights->shards[parameter.index], padded);

    const Slot *slot = use == USE_SWEPT ? ring_take(&store->ring, parameter, padded.first)
                                        : picks_take(&store->picks, tile_of(portion, use, padded));
    slot_await(store, slot);
    Tensor tile = tensor_rows(slot->view, (Range){0, rows.count});
    if (backend->host_memory)
        return tile;
    /* The stream's order keeps this from the kernel before, and the wait frees the slot. */
    tile.data = store->on_device;
    backend_upload(backend, tile, slot->view.data);
    backend_finish(backend, STREAM_COMPUTE);
    return tile;
}

Weights *streaming_take(Pool *pool, Streaming streaming, Arena *arena)
{
    const Division *division = streaming.division;
    Tensor *resident = POOL_NEW(pool, Tensor, division->count);
    bool *streamed = POOL_NEW(pool, bool, division->count);
    for (int i = 0; i < division->count; i++) {
        const Portion *portion = &division->portions[i];
        streamed[i] = portion_is_streamed(portion) ||
                      (portion->holding.shape.dtype == DTYPE_I8 && portion->use & (USE_SWEPT | USE_EXPERTS));
        resident[i] = arena_tensor(arena, tensor_rows(portion->holding.shape, (Range){0, portion->resident_rows}));
    }
    Store *store = POOL_NEW(pool, Store, 1);
    *store = (Store){{.acquire = store_acquire,
                      .shards = resident,
                      .streamed = streamed,
                      .reach = store_reach,
                      .announce = store_announce},
                     streaming,
                     .on_device = arena_take(arena, division->device_bytes)};
    return &store->interface;
}

bool streaming_start(Pool *pool, Weights *weights, Error *error)
{
    Store *store = (Store *)weights;
    const Division *division = store->streaming.division;
    for (int i = 0; i < division->count; i++)
        if (division->portions[i].resident_rows &&
            !holding_load(&division->portions[i].holding, store->streaming.backend, weights->shards[i],
                          &store->bytes_loaded, error))
            return false;
    if (!division->staging)
        return true;
    store->ring = ring_create(pool, division);
    store->picks = picks_create(pool, division);
    store->readers = store->ring.readers = store->picks.readers = readers_open(pool, division->room_bytes);
    return true;
}

ReadTotals streaming_totals(Weights *weights)
{
    Store *store = (Store *)weights;
    ReadTotals totals = store->readers ? readers_totals(store->readers) : (ReadTotals){0};
    totals.bytes_read += store->bytes_loaded;
    return totals;
}
