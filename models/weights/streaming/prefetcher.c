/* Keeps a ring of slots filled with the tiles that are predicted to be needed next. */
#include "models/weights/streaming/prefetcher.h"

static bool offload_is_prefetched(const ParameterOffload *offload)
{
    return offload->access & ACCESS_SEQUENTIAL && offload_is_streamed(offload);
}

Prefetcher prefetcher_create(Pool *pool, const OffloadPlan *plan)
{
    Prefetcher prefetcher = {
        .plan = plan,
        .slots = tile_slots_alloc(pool, plan->prefetch_slots),
        .successors = POOL_NEW(pool, int, plan->count),
        .last_parameter = -1,
    };
    /* The first prediction is the order in which the family added its parameters. Going backwards through them twice
     * makes the last ones wrap round to the first. */
    int successor = 0;
    for (int i = 2 * plan->count - 1; i >= 0; i--) {
        int parameter = i % plan->count;
        prefetcher.successors[parameter] = successor;
        if (offload_is_prefetched(&plan->parameters[parameter]))
            successor = parameter;
    }
    return prefetcher;
}

static TileSlot *ring_slot(const Prefetcher *prefetcher, int64_t position)
{
    return &prefetcher->slots[(prefetcher->head + position) % prefetcher->plan->prefetch_slots.count];
}

static void ring_pop(Prefetcher *prefetcher)
{
    tile_readers_cancel(prefetcher->readers, ring_slot(prefetcher, 0));
    prefetcher->head++;
    prefetcher->count--;
}

/* Starts a read in every free slot. */
static void ring_fill(Prefetcher *prefetcher)
{
    const OffloadPlan *plan = prefetcher->plan;
    while (prefetcher->count < plan->prefetch_slots.count) {
        const ParameterOffload *offload = &plan->parameters[prefetcher->next_parameter];
        WeightTile tile = offload_tile_at(offload, prefetcher->next_row);
        tile_readers_submit(prefetcher->readers, ring_slot(prefetcher, prefetcher->count), tile, false);
        prefetcher->count++;
        prefetcher->next_row = range_end(tile.rows);
        if (prefetcher->next_row == offload->shard.shape.rows) {
            prefetcher->next_parameter = prefetcher->successors[prefetcher->next_parameter];
            prefetcher->next_row = plan->parameters[prefetcher->next_parameter].resident_rows;
        }
    }
}

const TileSlot *prefetcher_acquire(Prefetcher *prefetcher, Parameter parameter, int64_t row)
{
    const ParameterOffload *offload = &prefetcher->plan->parameters[parameter.index];
    WeightTile tile = offload_tile_at(offload, row);
    if (prefetcher->last_parameter >= 0) {
        ring_pop(prefetcher);
        bool starts_parameter = row == offload->resident_rows;
        if (starts_parameter)
            prefetcher->successors[prefetcher->last_parameter] = parameter.index;
    }
    prefetcher->last_parameter = parameter.index;

    /* Tiles that were predicted wrongly are dropped. If that empties the ring, reading starts again from here. */
    while (prefetcher->count && !weight_tiles_equal(ring_slot(prefetcher, 0)->tile, tile))
        ring_pop(prefetcher);
    if (!prefetcher->count) {
        prefetcher->next_parameter = parameter.index;
        prefetcher->next_row = row;
    }
    ring_fill(prefetcher);
    return ring_slot(prefetcher, 0);
}
