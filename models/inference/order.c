#include "models/inference/order.h"

#include <string.h>

static int64_t most_pages(OrderRoom room)
{
    return room.sequences * divide_up(room.context, PAGE_ROWS);
}

Order order_create(Pool *pool, OrderRoom room)
{
    int64_t words = 3 * room.rows + room.logit_rows + most_pages(room);
    int64_t bytes =
        (int64_t)sizeof(OrderCounts) + room.sequences * (int64_t)sizeof(Segment) + words * (int64_t)sizeof(int32_t);
    Order order = {room, pool_take(pool, bytes, 1)};
    order.segments = (Segment *)(order.counts + 1);
    order.ids = (int32_t *)(order.segments + room.sequences);
    order.positions = order.ids + room.rows;
    order.cache_rows = order.positions + room.rows;
    order.logit_rows = order.cache_rows + room.rows;
    order.pages = order.logit_rows + room.logit_rows;
    return order;
}

int64_t order_bytes(const Order *order)
{
    return (const char *)(order->pages + order->counts->pages) - (const char *)order->counts;
}

int64_t order_most_bytes(const Order *order)
{
    return (const char *)(order->pages + most_pages(order->room)) - (const char *)order->counts;
}

void order_add(Order *order, Tokens tokens, int64_t position, const int32_t *pages, int64_t logit_rows)
{
    OrderCounts *counts = order->counts;
    int32_t keys = (int32_t)(position + tokens.count);
    ASSERT(counts->rows + tokens.count <= order->room.rows && counts->sequences < order->room.sequences &&
           counts->logit_rows + logit_rows <= order->room.logit_rows && keys <= order->room.context);
    order->segments[counts->sequences++] =
        (Segment){counts->rows, (int32_t)tokens.count, counts->pages * PAGE_ROWS, keys};
    for (int32_t at = (int32_t)position; at < keys; at++, counts->rows++) {
        order->ids[counts->rows] = tokens.ids[at - position];
        order->positions[counts->rows] = at;
        order->cache_rows[counts->rows] = pages[at / PAGE_ROWS] * PAGE_ROWS + at % PAGE_ROWS;
        if (keys - at <= logit_rows)
            order->logit_rows[counts->logit_rows++] = counts->rows;
    }
    int32_t used = (int32_t)divide_up(keys, PAGE_ROWS);
    memcpy(order->pages + counts->pages, pages, (size_t)used * sizeof *pages);
    counts->pages += used;
    counts->most_keys = (int32_t)max_i64(counts->most_keys, keys);
}
