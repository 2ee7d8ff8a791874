#include "models/weights/streaming/ring.h"

static bool portion_is_ringed(const Portion *portion)
{
    return portion->use & USE_SWEPT && portion_is_streamed(portion);
}

Ring ring_create(Pool *pool, const Division *division)
{
    int count = division->count;
    Ring ring = {division, .slots = slots_create(pool, division->ring), .followers = POOL_NEW(pool, int, count),
                 .swept = -1};
    /* The first guess is the order in which the family added them, and then round again. */
    for (int at = 2 * count - 1, next = 0; at >= 0; at--) {
        ring.followers[at % count] = next;
        next = portion_is_ringed(&division->portions[at % count]) ? at % count : next;
    }
    return ring;
}

static Slot *ring_slot(const Ring *ring, int64_t place)
{
    return &ring->slots[(ring->first + place) % ring->division->ring.slots];
}

static void ring_drop_first(Ring *ring)
{
    readers_recall(ring->readers, ring_slot(ring, 0));
    ring->first++;
    ring->count--;
}

static void ring_top_up(Ring *ring)
{
    for (; ring->count < ring->division->ring.slots; ring->count++) {
        const Portion *portion = &ring->division->portions[ring->ahead];
        Tile tile = portion_tile_at(portion, ring->ahead_row);
        readers_fill(ring->readers, ring_slot(ring, ring->count), tile, false);
        ring->ahead_row = range_end(tile.rows);
        if (ring->ahead_row == portion->holding.shape.rows) {
            ring->ahead = ring->followers[ring->ahead];
            ring->ahead_row = ring->division->portions[ring->ahead].resident_rows;
        }
    }
}

const Slot *ring_take(Ring *ring, Parameter parameter, int64_t row)
{
    const Portion *portion = &ring->division->portions[parameter.index];
    Tile tile = portion_tile_at(portion, row);
    if (ring->swept >= 0) {
        ring_drop_first(ring);
        if (row == portion->resident_rows)
            ring->followers[ring->swept] = parameter.index;
    }
    ring->swept = parameter.index;
    while (ring->count && !tiles_equal(ring_slot(ring, 0)->tile, tile))
        ring_drop_first(ring);
    if (!ring->count) {
        ring->ahead = parameter.index;
        ring->ahead_row = row;
    }
    ring_top_up(ring);
    return ring_slot(ring, 0);
}
