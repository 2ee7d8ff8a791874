/* Chooses the size and number of the slots for tiles, and then spends the rest of the budget on resident weights, in
 * the order of their priority. */
#include "models/weights/streaming/offload_plan.h"

#include "models/weights/sources/adapter.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"

enum {
    MAX_TILE_BYTES = 4 * MIB, /* larger reads are no faster */
    MIN_SLOTS = 2,            /* one in use and one being filled */
    AMPLE_SLOTS = 2 * TILE_READER_THREADS,
};

/* These run from the weights that save the most reads for each resident byte to those that save the fewest. */
typedef enum {
    PRIORITY_REQUIRED, /* an op needs the parameter whole */
    PRIORITY_EVERY_PASS,
    PRIORITY_EXPERT,
    PRIORITY_SOME_PASSES, /* such as an encoder's matrices */
    PRIORITY_LOOKUP,      /* an embedding table, of which a pass reads a few rows */
    PRIORITY_COUNT,
} Priority;

static Priority offload_priority(const ParameterOffload *offload)
{
    if (offload->access & ACCESS_WHOLE || !offload->shard.shape.in_panels || !offload->shard.container)
        return PRIORITY_REQUIRED;
    if (offload->access & ACCESS_SEQUENTIAL)
        return offload->access & ACCESS_EVERY_PASS ? PRIORITY_EVERY_PASS : PRIORITY_SOME_PASSES;
    return offload->access & ACCESS_EXPERTS ? PRIORITY_EXPERT : PRIORITY_LOOKUP;
}

static int64_t rows_bytes(const ParameterOffload *offload, int64_t rows)
{
    return tensor_bytes(tensor_slice_rows(offload->shard.shape, (Range){0, rows}));
}

/* Returns what so many resident rows take in an arena, with its alignment. */
static int64_t arena_bytes(const ParameterOffload *offload, int64_t rows)
{
    Arena arena = arena_create_dry_run();
    arena_alloc(&arena, rows_bytes(offload, rows));
    return arena.peak;
}

WeightTile offload_tile_at(const ParameterOffload *offload, int64_t row)
{
    Range segment = shard_map_segment_at(&offload->shard, row)->rows;
    Range matrix = range_intersect(segment, (Range){row - row % offload->matrix_rows, offload->matrix_rows});
    int64_t first = row - (row - matrix.first) % offload->tile_rows;
    return (WeightTile){&offload->shard, range_chunk(range_end(matrix), first, offload->tile_rows)};
}

/* Makes a matrix's tiles about equal, so that they fill their slots. */
static void tile_rows_choose(ParameterOffload *offload, int64_t tile_bytes)
{
    int64_t panels = max_i64(1, ceil_div(offload->matrix_rows, PANEL_ROWS));
    int64_t max_panels = max_i64(1, tile_bytes / panel_bytes(offload->shard.shape));
    offload->tile_rows = ceil_div(panels, ceil_div(panels, max_panels)) * PANEL_ROWS;
}

/* Sets the number of slots, and makes them large enough for a tile of this size too. */
static void slots_fit(TileSlotsSize *slots, int64_t count, int64_t tile_bytes)
{
    *slots = (TileSlotsSize){count, max_i64(slots->slot_bytes, container_buffer_bytes(tile_bytes))};
}

/* Adds up the memory that the parameters need. The prefetcher and the expert cache each get `slots` slots, if they have
 * anything to read. */
static void plan_add_up(OffloadPlan *plan, bool on_host, int64_t slots)
{
    *plan = (OffloadPlan){plan->parameters, plan->count};
    for (const ParameterOffload *offload = plan->parameters; offload < plan->parameters + plan->count; offload++) {
        plan->resident_bytes += arena_bytes(offload, offload->resident_rows);
        if (!offload_is_streamed(offload))
            continue;
        if (offload->access & ACCESS_SEQUENTIAL)
            slots_fit(&plan->prefetch_slots, slots, rows_bytes(offload, offload->tile_rows));
        if (offload->access & (ACCESS_EXPERTS | ACCESS_ROWS))
            slots_fit(&plan->cache_slots, slots,
                      rows_bytes(offload, offload->access & ACCESS_EXPERTS ? offload->tile_rows : 1));
        if (!shard_map_is_zero_copy(&offload->shard))
            plan->reader_staging_bytes =
                max_i64(plan->reader_staging_bytes, shard_map_min_staging_bytes(&offload->shard));
        if (offload_priority(offload) == PRIORITY_EVERY_PASS)
            plan->streamed_bytes += rows_bytes(offload, offload->shard.shape.rows - offload->resident_rows);
    }
    int64_t widest = max_i64(plan->prefetch_slots.slot_bytes, plan->cache_slots.slot_bytes);
    plan->reader_staging_bytes = plan->reader_staging_bytes ? max_i64(plan->reader_staging_bytes, widest / 2) : 0;
    plan->device_tile_bytes = on_host ? 0 : widest;
    plan->staging_bytes = plan->prefetch_slots.count * plan->prefetch_slots.slot_bytes +
                          plan->cache_slots.count * plan->cache_slots.slot_bytes +
                          TILE_READER_THREADS * plan->reader_staging_bytes + plan->device_tile_bytes;
}

/* Starts again with only the required weights resident. */
static void plan_reset(OffloadPlan *plan, bool on_host, int64_t tile_bytes, int64_t slots)
{
    for (ParameterOffload *offload = plan->parameters; offload < plan->parameters + plan->count; offload++) {
        offload->resident_rows = offload_priority(offload) == PRIORITY_REQUIRED ? offload->shard.shape.rows : 0;
        if (offload->shard.shape.rows)
            tile_rows_choose(offload, tile_bytes);
    }
    plan_add_up(plan, on_host, slots);
}

static int64_t priority_bytes(const OffloadPlan *plan, Priority priority)
{
    int64_t bytes = 0;
    for (const ParameterOffload *offload = plan->parameters; offload < plan->parameters + plan->count; offload++)
        bytes += offload_priority(offload) == priority ? arena_bytes(offload, offload->shard.shape.rows) : 0;
    return bytes;
}

/* Spends up to `bytes` on the weights of one priority, and returns what it used. Every parameter keeps about the same
 * fraction of its tiles, so that reading overlaps evenly with computing. */
static int64_t priority_make_resident(OffloadPlan *plan, Priority priority, int64_t bytes)
{
    int64_t total = priority_bytes(plan, priority);
    int64_t seen = 0, kept = 0;
    for (ParameterOffload *offload = plan->parameters; offload < plan->parameters + plan->count; offload++) {
        int64_t rows = offload->shard.shape.rows;
        if (offload_priority(offload) != priority || !rows)
            continue;
        seen += arena_bytes(offload, rows);
        int64_t allowed = (int64_t)((__int128)min_i64(bytes, total) * seen / max_i64(1, total)) - kept;
        while (offload->resident_rows < rows) {
            int64_t end = priority == PRIORITY_EXPERT
                              ? offload->resident_rows + offload->matrix_rows
                              : range_end(offload_tile_at(offload, offload->resident_rows).rows);
            if (arena_bytes(offload, end) > allowed)
                break;
            offload->resident_rows = end;
        }
        kept += arena_bytes(offload, offload->resident_rows);
    }
    return kept;
}

/* Chooses the largest tiles and the most slots that take at most a quarter of the spare memory. Returns the number of
 * slots. */
static int64_t staging_choose(OffloadPlan *plan, bool on_host, int64_t bytes)
{
    plan_reset(plan, on_host, 0, MIN_SLOTS);
    int64_t allowed = plan->staging_bytes + max_i64(0, bytes - offload_plan_bytes(plan)) / 4;
    for (int64_t tile_bytes = MAX_TILE_BYTES; tile_bytes >= CONTAINER_ALIGNMENT; tile_bytes /= 2) {
        plan_reset(plan, on_host, tile_bytes, AMPLE_SLOTS);
        if (plan->staging_bytes <= allowed)
            return AMPLE_SLOTS;
    }
    for (int64_t slots = AMPLE_SLOTS - 1;; slots--) {
        plan_reset(plan, on_host, 0, slots);
        if (plan->staging_bytes <= allowed)
            return slots;
    }
}

static OffloadPlan plan_begin(Pool *pool, const Placement *placement, const ModelSource *source,
                              const WeightAccess *accesses)
{
    OffloadPlan plan = {POOL_NEW(pool, ParameterOffload, placement->model->parameter_count),
                        placement->model->parameter_count};
    for (Parameter parameter = {0}; parameter.index < plan.count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(placement, parameter);
        ParameterOffload *offload = &plan.parameters[parameter.index];
        if (!placement_holds(placement, parameter))
            continue;
        const Container *container = source_holding(source, spec->parts[0].name)->container;
        offload->access = accesses[parameter.index];
        if (container)
            offload->shard = shard_map_create(container, spec, placement_leaves(placement, parameter));
        else
            offload->shard.shape = panel_store_shape(placement, parameter, source_parameter_dtype(source, spec));
        offload->matrix_rows = spec->experts ? packing_padded_rows(spec, (Range){0, parameter_expert_rows(spec)}).count
                                             : offload->shard.shape.rows;
    }
    return plan;
}

OffloadPlan offload_plan_create(Pool *pool, const Placement *placement, const ModelSource *source,
                                const WeightAccess *accesses, bool on_host, int64_t budget)
{
    OffloadPlan plan = plan_begin(pool, placement, source, accesses);
    int64_t slots = staging_choose(&plan, on_host, budget);
    int64_t all_bytes = 0;
    for (Priority priority = PRIORITY_REQUIRED; priority < PRIORITY_COUNT; priority++)
        all_bytes += priority_bytes(&plan, priority);
    budget = max_i64(budget, offload_plan_bytes(&plan));
    int64_t spare = all_bytes <= budget ? all_bytes : budget - offload_plan_bytes(&plan);

    /* If the experts do not all fit, the expert cache keeps the most used ones. Its slots are in host memory. */
    bool uses_expert_cache = false;
    for (Priority priority = PRIORITY_EVERY_PASS; priority < PRIORITY_COUNT && !uses_expert_cache; priority++) {
        bool fits = priority_bytes(&plan, priority) <= spare;
        uses_expert_cache = priority == PRIORITY_EXPERT && on_host && !fits;
        if (!uses_expert_cache)
            spare -= priority_make_resident(&plan, priority, spare);
        if (!fits)
            break;
    }
    plan_add_up(&plan, on_host, slots);
    if (uses_expert_cache) {
        int64_t more = (budget - offload_plan_bytes(&plan)) / plan.cache_slots.slot_bytes;
        plan.cache_slots.count += more;
        plan.expert_cache_bytes = more * plan.cache_slots.slot_bytes;
    }
    return plan;
}
