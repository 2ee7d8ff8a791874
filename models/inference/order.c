#include "models/inference/order.h"

#include <string.h>

static bool room_attends(OrderRoom room)
{
    return room.encoder.use == ENCODER_ATTENDED;
}

int64_t order_exhibit_pages(OrderRoom room, Exhibits exhibits)
{
    return room_attends(room) ? divide_up(exhibits.items->rows, PAGE_ROWS) : 0;
}

int64_t order_cache_need(const Encoder *encoder, int64_t context)
{
    return encoder->use == ENCODER_ATTENDED ? 2 * round_up(context, PAGE_ROWS) : context;
}

int64_t order_context_within(const Encoder *encoder, int64_t cache_rows)
{
    return encoder->use == ENCODER_ATTENDED ? cache_rows / 2 / PAGE_ROWS * PAGE_ROWS : cache_rows;
}

OrderCounts order_most_counts(OrderRoom room)
{
    int64_t exhibit_rows = room.encoder.exhibit_rows;
    HelmCounts helms = {(int32_t)room.rows, (int32_t)room.sequences, (int32_t)room.sequences};
    return (OrderCounts){
        .rows = (int32_t)room.rows,
        .sequences = (int32_t)room.sequences,
        .logit_rows = (int32_t)room.logit_rows,
        .pages = (int32_t)(room.sequences * divide_up(order_cache_need(&room.encoder, room.context), PAGE_ROWS)),
        .most_keys = (int32_t)room.context,
        .exhibits = (int32_t)(exhibit_rows ? room.encoder_rows / exhibit_rows : room_attends(room) * room.sequences),
        .encoder_rows = (int32_t)room.encoder_rows,
        .splices = (int32_t)(room.encoder.use == ENCODER_SPLICED ? room.rows : 0),
        .most_exhibit_rows = (int32_t)(exhibit_rows ? exhibit_rows : room.context),
        .state_rows = room.steered_blocks ? (int32_t)room.logit_rows : 0,
        .helms = room.steered_blocks ? helms : (HelmCounts){0},
    };
}

static OrderExhibits exhibits_create(Pool *pool, const Encoder *encoder, OrderCounts most)
{
    int64_t indices = 2 * ((int64_t)most.encoder_rows + most.splices);
    int64_t bytes = most.exhibits * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t) +
                    most.encoder_rows * encoder_row_bytes(encoder);
    OrderExhibits exhibits = {pool_take(pool, bytes, 1)};
    exhibits.positions = (int32_t *)(exhibits.segments + most.exhibits);
    exhibits.cache_rows = exhibits.positions + most.encoder_rows;
    exhibits.spliced_rows = exhibits.cache_rows + most.encoder_rows;
    exhibits.splice_places = exhibits.spliced_rows + most.splices;
    exhibits.content = (char *)(exhibits.splice_places + most.splices);
    return exhibits;
}

Order order_create(Pool *pool, OrderRoom room)
{
    OrderCounts most = order_most_counts(room);
    int64_t segments = room.sequences * (1 + room_attends(room));
    int64_t indices = 3 * room.rows + room.logit_rows + most.state_rows + most.pages;
    int64_t bytes =
        (int64_t)sizeof(OrderCounts) + segments * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t);
    Order order = {room, pool_take(pool, bytes, 1), .exhibits = exhibits_create(pool, &room.encoder, most)};
    order.segments = (Segment *)(order.counts + 1);
    order.cross_segments = order.segments + room.sequences;
    order.ids = (int32_t *)(order.segments + segments);
    order.positions = order.ids + room.rows;
    order.cache_rows = order.positions + room.rows;
    order.logit_rows = order.cache_rows + room.rows;
    order.state_rows = order.logit_rows + room.logit_rows;
    order.pages = order.state_rows + most.state_rows;
    order.helms = helm_tables_create(pool, room.steered_blocks, most.helms);
    return order;
}

OrderPiece order_piece(const Order *order, OrderCounts counts, int index)
{
    const OrderExhibits *exhibits = &order->exhibits;
    const HelmTables *helms = &order->helms;
    int64_t content = counts.encoder_rows * encoder_row_bytes(&order->room.encoder);
    const OrderPiece pieces[ORDER_PIECES] = {
        {order->counts, (char *)(order->pages + counts.pages) - (char *)order->counts},
        {exhibits->segments, counts.exhibits ? exhibits->content - (char *)exhibits->segments + content : 0},
        {helms->steers, counts.helms.steers * (int64_t)sizeof(Steer)},
        {helms->mirrors, counts.helms.mirrors * helms->blocks * (int64_t)sizeof(Noise)},
        {helms->routes, counts.helms.routes * helms->blocks * (int64_t)sizeof(uint32_t)},
    };
    return pieces[index];
}

/* The positions with which an exhibit is encoded. */
static Range exhibit_occasion(OrderRoom room, const Exhibit *exhibit)
{
    return room_attends(room) ? (Range){0, 1} : exhibit_places(&room.encoder, exhibit);
}

int64_t order_fit(const Order *order, Stretch stretch)
{
    Range run = {stretch.position, stretch.tokens.count};
    int64_t spare = order->room.encoder_rows - order->counts->encoder_rows;
    for (int i = 0; i < stretch.exhibits.count; i++) {
        Range occasion = exhibit_occasion(order->room, &stretch.exhibits.items[i]);
        if (!range_intersect(occasion, run).count)
            continue;
        spare -= stretch.exhibits.items[i].rows;
        if (spare < 0 || (occasion.first > run.first && range_end(occasion) > range_end(run)))
            return max_i64(0, occasion.first - run.first);
    }
    return run.count;
}

static int32_t cache_row(const int32_t *pages, int32_t slot)
{
    return pages[slot / PAGE_ROWS] * PAGE_ROWS + slot % PAGE_ROWS;
}

/* `met` are the stretch's positions that it is encoded with. The stretch's own rows have not been added yet. */
static void exhibit_add(Order *order, Stretch stretch, const Exhibit *exhibit, Range met)
{
    OrderCounts *counts = order->counts;
    OrderExhibits *added = &order->exhibits;
    const Encoder *encoder = &order->room.encoder;
    int32_t first = counts->encoder_rows;
    int32_t rows = (int32_t)exhibit->rows;
    ASSERT(first + rows <= order->room.encoder_rows);
    added->segments[counts->exhibits++] = (Segment){first, rows, first, rows};
    memcpy(added->content + first * encoder_row_bytes(encoder), exhibit_content(exhibit),
           (size_t)(rows * encoder_row_bytes(encoder)));
    for (int32_t i = 0; i < rows; i++) {
        added->positions[first + i] = i;
        added->cache_rows[first + i] = room_attends(order->room) ? cache_row(stretch.pages, i) : 0;
    }
    for (int64_t at = met.first; encoder->use == ENCODER_SPLICED && at < range_end(met); at++, counts->splices++) {
        added->spliced_rows[counts->splices] = (int32_t)(first + encoder->spliced.first + at - exhibit->place);
        added->splice_places[counts->splices] = (int32_t)(counts->rows + at - stretch.position);
    }
    counts->encoder_rows += rows;
}

static void exhibits_add(Order *order, Stretch stretch)
{
    OrderCounts *counts = order->counts;
    for (int i = 0; i < stretch.exhibits.count; i++) {
        const Exhibit *exhibit = &stretch.exhibits.items[i];
        Range met =
            range_intersect(exhibit_occasion(order->room, exhibit), (Range){stretch.position, stretch.tokens.count});
        if (met.count)
            exhibit_add(order, stretch, exhibit, met);
        counts->most_exhibit_rows = (int32_t)max_i64(counts->most_exhibit_rows, exhibit->rows);
    }
    if (room_attends(order->room))
        order->cross_segments[counts->sequences] =
            (Segment){counts->rows, (int32_t)stretch.tokens.count, counts->pages * PAGE_ROWS,
                      (int32_t)stretch.exhibits.items->rows};
}

void order_add(Order *order, Stretch stretch)
{
    OrderCounts *counts = order->counts;
    Tokens tokens = stretch.tokens;
    int32_t keys = (int32_t)(stretch.position + tokens.count);
    int32_t ahead = (int32_t)order_exhibit_pages(order->room, stretch.exhibits);
    int32_t *wanted = stretch.helm ? order->state_rows : order->logit_rows;
    int32_t *wanted_count = stretch.helm ? &counts->state_rows : &counts->logit_rows;
    ASSERT(counts->rows + tokens.count <= order->room.rows && counts->sequences < order->room.sequences &&
           *wanted_count + stretch.logit_rows <= order->room.logit_rows && keys <= order->room.context);
    exhibits_add(order, stretch);
    if (stretch.helm)
        helm_tables_add(&order->helms, &counts->helms, stretch.helm, (Range){stretch.position, tokens.count},
                        counts->rows);
    order->segments[counts->sequences++] =
        (Segment){counts->rows, (int32_t)tokens.count, (counts->pages + ahead) * PAGE_ROWS, keys};
    for (int32_t at = (int32_t)stretch.position; at < keys; at++, counts->rows++) {
        order->ids[counts->rows] = tokens.ids[at - stretch.position];
        order->positions[counts->rows] = at;
        order->cache_rows[counts->rows] = cache_row(stretch.pages + ahead, at);
        if (keys - at <= stretch.logit_rows)
            wanted[(*wanted_count)++] = counts->rows;
    }
    int32_t used = ahead + (int32_t)divide_up(keys, PAGE_ROWS);
    memcpy(order->pages + counts->pages, stretch.pages, (size_t)used * sizeof *stretch.pages);
    counts->pages += used;
    counts->most_keys = (int32_t)max_i64(counts->most_keys, keys);
}
