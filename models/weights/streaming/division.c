#include "models/weights/streaming/division.h"

#include "models/weights/packing.h"

enum {
    MOST_TILE_BYTES = 4 * MIB, /* larger reads are no faster */
    LEAST_SLOTS = 2,           /* one in use and one being filled */
    AMPLE_SLOTS = 2 * READER_COUNT,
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

static Worth portion_worth(const Portion *portion)
{
    if (portion->use & USE_WHOLE || !portion->holding.shape.in_panels)
        return WORTH_ALL;
    if (portion->use & USE_SWEPT)
        return portion->use & USE_EVERY_PASS ? WORTH_EVERY_PASS : WORTH_SOME_PASSES;
    return portion->use & USE_EXPERTS ? WORTH_EXPERT : WORTH_A_FEW_ROWS;
}

static int64_t rows_bytes(const Portion *portion, int64_t rows)
{
    return tensor_bytes(tensor_rows(portion->holding.shape, (Range){0, rows}));
}

/* As an arena counts them. */
static int64_t resident_bytes(const Portion *portion, int64_t rows)
{
    Arena arena = arena_measuring();
    arena_take(&arena, rows_bytes(portion, rows));
    return arena.peak;
}

Tile portion_tile_at(const Portion *portion, int64_t row)
{
    Range run = holding_run_at(&portion->holding, row)->rows;
    Range matrix = range_intersect(run, (Range){row - row % portion->matrix_rows, portion->matrix_rows});
    int64_t first = row - (row - matrix.first) % portion->tile_rows;
    return (Tile){&portion->holding, range_piece(range_end(matrix), first, portion->tile_rows)};
}

/* A matrix's tiles are about equal, so that they fill their slots. */
static void tiles_cut(Portion *portion, int64_t tile_bytes)
{
    int64_t panels = max_i64(1, divide_up(portion->matrix_rows, PANEL_ROWS));
    int64_t most = max_i64(1, tile_bytes / panel_bytes(portion->holding.shape));
    portion->tile_rows = divide_up(panels, divide_up(panels, most)) * PANEL_ROWS;
}

static void slots_widen(Slots *slots, int64_t count, int64_t tile_bytes)
{
    *slots = (Slots){count, max_i64(slots->slot_bytes, container_buffer_bytes(tile_bytes))};
}

/* Adds up what the portions ask for, with so many slots in each lane that has anything to read. */
static void division_total(Division *division, bool on_host, int64_t slots)
{
    *division = (Division){division->portions, division->count};
    for (const Portion *portion = division->portions; portion < division->portions + division->count; portion++) {
        division->resident += resident_bytes(portion, portion->resident_rows);
        if (!portion_is_streamed(portion))
            continue;
        if (portion->use & USE_SWEPT)
            slots_widen(&division->ring, slots, rows_bytes(portion, portion->tile_rows));
        if (portion->use & (USE_EXPERTS | USE_ROWS))
            slots_widen(&division->picks, slots,
                        rows_bytes(portion, portion->use & USE_EXPERTS ? portion->tile_rows : 1));
        if (!holding_lies_ready(&portion->holding))
            division->room_bytes = max_i64(division->room_bytes, holding_least_room(&portion->holding));
        if (portion_worth(portion) == WORTH_EVERY_PASS)
            division->streamed += rows_bytes(portion, portion->holding.shape.rows - portion->resident_rows);
    }
    int64_t widest = max_i64(division->ring.slot_bytes, division->picks.slot_bytes);
    division->room_bytes = division->room_bytes ? max_i64(division->room_bytes, widest / 2) : 0;
    division->device_bytes = on_host ? 0 : widest;
    division->staging = division->ring.slots * division->ring.slot_bytes +
                        division->picks.slots * division->picks.slot_bytes + READER_COUNT * division->room_bytes +
                        division->device_bytes;
}

/* With nothing resident that need not be. */
static void division_reset(Division *division, bool on_host, int64_t tile_bytes, int64_t slots)
{
    for (Portion *portion = division->portions; portion < division->portions + division->count; portion++) {
        portion->resident_rows = portion_worth(portion) == WORTH_ALL ? portion->holding.shape.rows : 0;
        if (portion->holding.shape.rows)
            tiles_cut(portion, tile_bytes);
    }
    division_total(division, on_host, slots);
}

static int64_t worth_bytes(const Division *division, Worth worth)
{
    int64_t bytes = 0;
    for (const Portion *portion = division->portions; portion < division->portions + division->count; portion++)
        bytes += portion_worth(portion) == worth ? resident_bytes(portion, portion->holding.shape.rows) : 0;
    return bytes;
}

/* Every parameter keeps about the same part of its tiles, so that reading and computing take turns evenly. Gives the
 * bytes that were used. */
static int64_t worth_keep(Division *division, Worth worth, int64_t bytes)
{
    int64_t total = worth_bytes(division, worth);
    int64_t seen = 0, kept = 0;
    for (Portion *portion = division->portions; portion < division->portions + division->count; portion++) {
        int64_t rows = portion->holding.shape.rows;
        if (portion_worth(portion) != worth || !rows)
            continue;
        seen += resident_bytes(portion, rows);
        int64_t allowed = (int64_t)((__int128)min_i64(bytes, total) * seen / max_i64(1, total)) - kept;
        while (portion->resident_rows < rows) {
            int64_t end = worth == WORTH_EXPERT ? portion->resident_rows + portion->matrix_rows
                                                : range_end(portion_tile_at(portion, portion->resident_rows).rows);
            if (resident_bytes(portion, end) > allowed)
                break;
            portion->resident_rows = end;
        }
        kept += resident_bytes(portion, portion->resident_rows);
    }
    return kept;
}

/* The largest tiles and the most slots that take no more than a small part of the memory. Gives the slots. */
static int64_t staging_choose(Division *division, bool on_host, int64_t bytes)
{
    division_reset(division, on_host, 0, LEAST_SLOTS);
    int64_t allowed = division->staging + max_i64(0, bytes - division_bytes(division)) / 4;
    for (int64_t tile_bytes = MOST_TILE_BYTES; tile_bytes >= CONTAINER_ALIGNMENT; tile_bytes /= 2) {
        division_reset(division, on_host, tile_bytes, AMPLE_SLOTS);
        if (division->staging <= allowed)
            return AMPLE_SLOTS;
    }
    for (int64_t slots = AMPLE_SLOTS - 1;; slots--) {
        division_reset(division, on_host, 0, slots);
        if (division->staging <= allowed)
            return slots;
    }
}

static Division division_begin(Pool *pool, const Placement *place, const Container *container, const Use *uses)
{
    Division division = {POOL_NEW(pool, Portion, place->model->parameter_count), place->model->parameter_count};
    for (Parameter parameter = {0}; parameter.index < division.count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        Portion *portion = &division.portions[parameter.index];
        if (!placement_holds(place, parameter))
            continue;
        *portion = (Portion){holding_of(container, spec, place->leaves), uses[parameter.index]};
        portion->matrix_rows = spec->experts ? packing_padded_rows(spec, (Range){0, parameter_expert_rows(spec)}).count
                                             : portion->holding.shape.rows;
    }
    return division;
}

Division division_plan(Pool *pool, const Placement *place, const Container *container, const Use *uses, bool on_host,
                       int64_t bytes)
{
    Division division = division_begin(pool, place, container, uses);
    int64_t slots = staging_choose(&division, on_host, bytes);
    int64_t whole = 0;
    for (Worth worth = WORTH_ALL; worth < WORTHS; worth++)
        whole += worth_bytes(&division, worth);
    bytes = max_i64(bytes, division_bytes(&division));
    int64_t spare = whole <= bytes ? whole : bytes - division_bytes(&division);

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
        int64_t more = (bytes - division_bytes(&division)) / division.picks.slot_bytes;
        division.picks.slots += more;
        division.cache = more * division.picks.slot_bytes;
    }
    return division;
}
