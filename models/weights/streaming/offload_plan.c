#include "models/weights/streaming/offload_plan.h"

#include "models/weights/stores/packing.h"

enum {
    MAX_TILE_BYTES = 4 * MIB, /* larger reads are no faster */
    MIN_SLOTS = 2,            /* one in use and one being filled */
    AMPLE_SLOTS = 2 * TILE_READER_THREADS,
};

/* From the weights whose residence saves the most reads for each byte, to those that save the fewest. */
typedef enum {
    WORTH_ALL, /* an op needs them whole */
    WORTH_EVERY_PASS,
    WORTH_EXPERT,
    WORTH_SOME_PASSES, /* as an encoder's */
    WORTH_A_FEW_ROWS,  /* of a table */
    WORTHS,
} Worth;

static Worth portion_worth(const ParameterOffload *portion)
{
    if (portion->access & ACCESS_WHOLE || !portion->shard.shape.in_panels)
        return WORTH_ALL;
    if (portion->access & ACCESS_SEQUENTIAL)
        return portion->access & ACCESS_EVERY_PASS ? WORTH_EVERY_PASS : WORTH_SOME_PASSES;
    return portion->access & ACCESS_EXPERTS ? WORTH_EXPERT : WORTH_A_FEW_ROWS;
}

static int64_t rows_bytes(const ParameterOffload *portion, int64_t rows)
{
    return tensor_bytes(tensor_slice_rows(portion->shard.shape, (Range){0, rows}));
}

/* As an arena counts them. */
static int64_t resident_bytes(const ParameterOffload *portion, int64_t rows)
{
    Arena arena = arena_create_dry_run();
    arena_alloc(&arena, rows_bytes(portion, rows));
    return arena.peak;
}

WeightTile offload_tile_at(const ParameterOffload *portion, int64_t row)
{
    Range run = shard_map_segment_at(&portion->shard, row)->rows;
    Range matrix = range_intersect(run, (Range){row - row % portion->matrix_rows, portion->matrix_rows});
    int64_t first = row - (row - matrix.first) % portion->tile_rows;
    return (WeightTile){&portion->shard, range_chunk(range_end(matrix), first, portion->tile_rows)};
}

/* A matrix's tiles are about equal, so that they fill their slots. */
static void tiles_cut(ParameterOffload *portion, int64_t tile_bytes)
{
    int64_t panels = max_i64(1, ceil_div(portion->matrix_rows, PANEL_ROWS));
    int64_t most = max_i64(1, tile_bytes / panel_bytes(portion->shard.shape));
    portion->tile_rows = ceil_div(panels, ceil_div(panels, most)) * PANEL_ROWS;
}

static void slots_widen(TileSlotsSize *slots, int64_t count, int64_t tile_bytes)
{
    *slots = (TileSlotsSize){count, max_i64(slots->slot_bytes, container_buffer_bytes(tile_bytes))};
}

/* Adds up what the portions ask for, with so many slots in each lane that has anything to read. */
static void division_total(OffloadPlan *division, bool on_host, int64_t slots)
{
    *division = (OffloadPlan){division->parameters, division->count};
    for (const ParameterOffload *portion = division->parameters; portion < division->parameters + division->count;
         portion++) {
        division->resident_bytes += resident_bytes(portion, portion->resident_rows);
        if (!offload_is_streamed(portion))
            continue;
        if (portion->access & ACCESS_SEQUENTIAL)
            slots_widen(&division->prefetch_slots, slots, rows_bytes(portion, portion->tile_rows));
        if (portion->access & (ACCESS_EXPERTS | ACCESS_ROWS))
            slots_widen(&division->cache_slots, slots,
                        rows_bytes(portion, portion->access & ACCESS_EXPERTS ? portion->tile_rows : 1));
        if (!shard_map_is_zero_copy(&portion->shard))
            division->reader_staging_bytes =
                max_i64(division->reader_staging_bytes, shard_map_min_staging_bytes(&portion->shard));
        if (portion_worth(portion) == WORTH_EVERY_PASS)
            division->streamed_bytes += rows_bytes(portion, portion->shard.shape.rows - portion->resident_rows);
    }
    int64_t widest = max_i64(division->prefetch_slots.slot_bytes, division->cache_slots.slot_bytes);
    division->reader_staging_bytes =
        division->reader_staging_bytes ? max_i64(division->reader_staging_bytes, widest / 2) : 0;
    division->device_tile_bytes = on_host ? 0 : widest;
    division->staging_bytes = division->prefetch_slots.count * division->prefetch_slots.slot_bytes +
                              division->cache_slots.count * division->cache_slots.slot_bytes +
                              TILE_READER_THREADS * division->reader_staging_bytes + division->device_tile_bytes;
}

/* With nothing resident that need not be. */
static void division_reset(OffloadPlan *division, bool on_host, int64_t tile_bytes, int64_t slots)
{
    for (ParameterOffload *portion = division->parameters; portion < division->parameters + division->count;
         portion++) {
        portion->resident_rows = portion_worth(portion) == WORTH_ALL ? portion->shard.shape.rows : 0;
        if (portion->shard.shape.rows)
            tiles_cut(portion, tile_bytes);
    }
    division_total(division, on_host, slots);
}

static int64_t worth_bytes(const OffloadPlan *division, Worth worth)
{
    int64_t bytes = 0;
    for (const ParameterOffload *portion = division->parameters; portion < division->parameters + division->count;
         portion++)
        bytes += portion_worth(portion) == worth ? resident_bytes(portion, portion->shard.shape.rows) : 0;
    return bytes;
}

/* Every parameter keeps about the same part of its tiles, so that reading and computing take turns evenly. Gives the
 * bytes that were used. */
static int64_t worth_keep(OffloadPlan *division, Worth worth, int64_t bytes)
{
    int64_t total = worth_bytes(division, worth);
    int64_t seen = 0, kept = 0;
    for (ParameterOffload *portion = division->parameters; portion < division->parameters + division->count;
         portion++) {
        int64_t rows = portion->shard.shape.rows;
        if (portion_worth(portion) != worth || !rows)
            continue;
        seen += resident_bytes(portion, rows);
        int64_t allowed = (int64_t)((__int128)min_i64(bytes, total) * seen / max_i64(1, total)) - kept;
        while (portion->resident_rows < rows) {
            int64_t end = worth == WORTH_EXPERT ? portion->resident_rows + portion->matrix_rows
                                                : range_end(offload_tile_at(portion, portion->resident_rows).rows);
            if (resident_bytes(portion, end) > allowed)
                break;
            portion->resident_rows = end;
        }
        kept += resident_bytes(portion, portion->resident_rows);
    }
    return kept;
}

/* The largest tiles and the most slots that take no more than a small part of the memory. Gives the slots. */
static int64_t staging_choose(OffloadPlan *division, bool on_host, int64_t bytes)
{
    division_reset(division, on_host, 0, MIN_SLOTS);
    int64_t allowed = division->staging_bytes + max_i64(0, bytes - offload_plan_bytes(division)) / 4;
    for (int64_t tile_bytes = MAX_TILE_BYTES; tile_bytes >= CONTAINER_ALIGNMENT; tile_bytes /= 2) {
        division_reset(division, on_host, tile_bytes, AMPLE_SLOTS);
        if (division->staging_bytes <= allowed)
            return AMPLE_SLOTS;
    }
    for (int64_t slots = AMPLE_SLOTS - 1;; slots--) {
        division_reset(division, on_host, 0, slots);
        if (division->staging_bytes <= allowed)
            return slots;
    }
}

static OffloadPlan division_begin(Pool *pool, const Placement *place, const Container *container,
                                  const WeightAccess *uses)
{
    OffloadPlan division = {POOL_NEW(pool, ParameterOffload, place->model->parameter_count),
                            place->model->parameter_count};
    for (Parameter parameter = {0}; parameter.index < division.count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        ParameterOffload *portion = &division.parameters[parameter.index];
        if (!placement_holds(place, parameter))
            continue;
        *portion = (ParameterOffload){shard_map_create(container, spec, place->leaves), uses[parameter.index]};
        portion->matrix_rows = spec->experts ? packing_padded_rows(spec, (Range){0, parameter_expert_rows(spec)}).count
                                             : portion->shard.shape.rows;
    }
    return division;
}

OffloadPlan offload_plan_create(Pool *pool, const Placement *place, const Container *container,
                                const WeightAccess *uses, bool on_host, int64_t bytes)
{
    OffloadPlan division = division_begin(pool, place, container, uses);
    int64_t slots = staging_choose(&division, on_host, bytes);
    int64_t whole = 0;
    for (Worth worth = WORTH_ALL; worth < WORTHS; worth++)
        whole += worth_bytes(&division, worth);
    bytes = max_i64(bytes, offload_plan_bytes(&division));
    int64_t spare = whole <= bytes ? whole : bytes - offload_plan_bytes(&division);

    /* Experts that do not all fit are better kept by their use, which only the host's slots can be. */
    bool caches = false;
    for (Worth worth = WORTH_EVERY_PASS; worth < WORTHS && !caches; worth++) {
        bool fits = worth_bytes(&division, worth) <= spare;
        caches = worth == WORTH_EXPERT && on_host && !fits;
        spare -= caches ? 0 : worth_keep(&division, worth, spare);
        if (!fits)
            break;
    }
    division_total(&division, on_host, slots);
    if (caches) {
        int64_t more = (bytes - offload_plan_bytes(&division)) / division.cache_slots.slot_bytes;
        division.cache_slots.count += more;
        division.expert_cache_bytes = more * division.cache_slots.slot_bytes;
    }
    return division;
}
