#include "models/weights/streaming/prefetcher.h"

static bool portion_is_ringed(const ParameterOffload *portion)
{
    return portion->access & ACCESS_SEQUENTIAL && offload_is_streamed(portion);
}

Prefetcher prefetcher_create(Pool *pool, const OffloadPlan *division)
{
    int count = division->count;
    Prefetcher ring = {.division = division,
                       .slots = tile_slots_alloc(pool, division->prefetch_slots),
                       .followers = POOL_NEW(pool, int, count),
                       .swept = -1};
    /* The first guess is the order in which the family added them, and then round again. */
    for (int at = 2 * count - 1, next = 0; at >= 0; at--) {
        ring.followers[at % count] = next;
        next = portion_is_ringed(&division->parameters[at % count]) ? at % count : next;
    }
    return ring;
}

static TileSlot *ring_slot(const Prefetcher *ring, int64_t place)
{
    return &ring->slots[(ring->first + place) % ring->division->prefetch_slots.count];
}

static void ring_drop_first(Prefetcher *ring)
{
    tile_readers_cancel(ring->readers, ring_slot(ring, 0));
    ring->first++;
    ring->count--;
}

static void ring_top_up(Prefetcher *ring)
{
    for (; ring->count < ring->division->prefetch_slots.count; ring->count++) {
        const ParameterOffload *portion = &ring->division->parameters[ring->ahead];
        WeightTile tile = offload_tile_at(portion, ring->ahead_row);
        tile_readers_submit(ring->readers, ring_slot(ring, ring->count), tile, false);
        ring->ahead_row = range_end(tile.rows);
        if (ring->ahead_row == portion->shard.shape.rows) {
            ring->ahead = ring->followers[ring->ahead];
            ring->ahead_row = ring->division->parameters[ring->ahead].resident_rows;
        }
    }
}

const TileSlot *prefetcher_acquire(Prefetcher *ring, Parameter parameter, int64_t row)
{
    const ParameterOffload *portion = &ring->division->parameters[parameter.index];
    WeightTile tile = offload_tile_at(portion, row);
    if (ring->swept >= 0) {
        ring_drop_first(ring);
        if (row == portion->resident_rows)
            ring->followers[ring->swept] = parameter.index;
    }
    ring->swept = parameter.index;
    while (ring->count && !weight_tiles_equal(ring_slot(ring, 0)->tile, tile))
        ring_drop_first(ring);
    if (!ring->count) {
        ring->ahead = parameter.index;
        ring->ahead_row = row;
    }
    ring_top_up(ring);
    return ring_slot(ring, 0);
}
