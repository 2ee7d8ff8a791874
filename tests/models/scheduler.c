/* The scheduler over a make-believe model, whose cache holds for each token a hash of all the tokens up to it. */
#include "models/inference/scheduler.h"

#include <string.h>

#include "core/draw.h"
#include "tests/support/suite.h"

SUITE(scheduler);

enum { VOCABULARY = 3, MOST_STAGES = 4, REQUESTS = 60 };

typedef struct {
    Request request;
    int32_t *embedded; /* the prompt, with the exhibits' rows in their places */
    uint64_t hash;
    int64_t told, stop_at;
    int endings;
    Ending ending;
} Client;

static uint64_t hash_extend(uint64_t hash, int32_t id)
{
    return random_bits(hash, (uint64_t)id);
}

/* A sample says which hash its row had. */
static Sample sample_of(uint64_t hash)
{
    return (Sample){{(int32_t)(hash % VOCABULARY), (float)(hash >> 44)}};
}

/* What the make-believe encoder makes of a row: it depends on the whole exhibit. */
static int32_t exhibit_row(const int32_t *ids, int64_t rows, int64_t row)
{
    uint64_t hash = (uint64_t)row;
    for (int64_t i = 0; i < rows; i++)
        hash = hash_extend(hash, ids[i]);
    return (int32_t)(hash >> 33);
}

/* Stores attended rows in the cache, and puts spliced ones in the places of their ids. */
static void encoder_run(const Order *order, uint64_t *cache)
{
    const OrderExhibits *exhibits = &order->exhibits;
    for (const Segment *own = exhibits->segments; own < exhibits->segments + order->counts->exhibits; own++)
        for (int32_t row = own->first_row; row < own->first_row + own->rows; row++) {
            int32_t value =
                exhibit_row((const int32_t *)exhibits->content + own->first_row, own->rows, exhibits->positions[row]);
            if (order->room.encoder.use == ENCODER_ATTENDED)
                cache[exhibits->cache_rows[row]] = (uint64_t)value;
            for (int i = 0; i < order->counts->splices; i++)
                if (exhibits->spliced_rows[i] == row)
                    order->ids[exhibits->splice_places[i]] = value;
        }
}

static uint64_t cache_read(const Order *order, const uint64_t *cache, const Segment *segment, int32_t key)
{
    return cache[order->pages[(segment->first_key + key) / PAGE_ROWS] * PAGE_ROWS + key % PAGE_ROWS];
}

static void order_run(const Order *order, uint64_t *cache, Sample *samples)
{
    encoder_run(order, cache);
    for (int index = 0; index < order->counts->sequences; index++) {
        const Segment *segment = &order->segments[index];
        const Segment *cross = &order->cross_segments[index];
        uint64_t hash = 0;
        /* Every key that attention would read goes into the hash. */
        for (int32_t key = 0; order->room.encoder.use == ENCODER_ATTENDED && key < cross->keys; key++)
            hash = hash_extend(hash, (int32_t)cache_read(order, cache, cross, key));
        for (int32_t key = 0, cached = segment->keys - segment->rows; key < segment->keys; key++) {
            int32_t row = segment->first_row + key - cached;
            if (key >= cached)
                cache[order->cache_rows[row]] = hash_extend(hash, order->ids[row]);
            cr_assert(key < cached || order->positions[row] == key);
            hash = hash_extend(hash, (int32_t)(cache_read(order, cache, segment, key) >> 33));
            for (int i = 0; key >= cached && i < order->counts->logit_rows; i++)
                samples[i] = order->logit_rows[i] == row ? sample_of(hash) : samples[i];
        }
    }
}

static void client_read(Client *client, int32_t id)
{
    client->hash = hash_extend(client->hash, (int32_t)(hash_extend(client->hash, id) >> 33));
    client->told++;
}

static bool client_hear(Request *request, const Sample *sample, bool of_prompt)
{
    Client *client = request->context;
    cr_assert_eq(of_prompt, client->told < request->prompt.count);
    cr_assert(sample->token.logprob == sample_of(client->hash).token.logprob && !client->endings);
    client_read(client, of_prompt ? client->embedded[client->told] : sample->token.id);
    return client->told != client->stop_at;
}

static void client_end(Request *request, Ending ending)
{
    Client *client = request->context;
    client->endings++;
    client->ending = ending;
}

/* Many exhibits are alike, and lie in the same places. */
static void exhibits_draw(Client *client, Draw *draw, OrderRoom room)
{
    const Encoder *encoder = &room.encoder;
    Exhibit *items = POOL_NEW(test_pool(), Exhibit, room.context);
    int count = 0;
    bool attends = encoder->use == ENCODER_ATTENDED;
    for (int64_t place = 0; attends ? !count : encoder->use; count++) {
        place += attends ? 0 : 7 * draw_integer(draw, 0, 2);
        if (place + encoder->spliced.count > client->request.prompt.count)
            break;
        int64_t rows = attends ? draw_integer(draw, 1, room.context) : encoder->exhibit_rows;
        int32_t *ids = POOL_NEW(test_pool(), int32_t, rows);
        ids[rows - 1] = draw_chance(draw, 4);
        items[count] = (Exhibit){rows, ids, .place = place};
        for (int64_t row = 0; attends && row < rows; row++)
            client->hash = hash_extend(client->hash, exhibit_row(ids, rows, row));
        for (int64_t row = encoder->spliced.first; row < range_end(encoder->spliced); row++)
            client->embedded[place++] = exhibit_row(ids, rows, row);
    }
    client->request.exhibits = (Exhibits){items, count};
}

/* Most prompts begin alike. */
static void client_draw(Client *client, Draw *draw, OrderRoom room)
{
    int64_t context = room.context;
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, context), draw_integer(draw, 1, context)};
    for (int64_t i = draw_integer(draw, 0, context); i < prompt.count; i++)
        prompt.ids[i] = (int32_t)draw_integer(draw, 0, VOCABULARY - 1);
    client->request = (Request){prompt,
                                draw_integer(draw, 0, context),
                                .scores_prompt = draw_chance(draw, 4),
                                .on_token = client_hear,
                                .on_end = client_end,
                                .context = client};
    client->stop_at = draw_integer(draw, 0, 4 * context);
    client->embedded =
        memcpy(POOL_NEW(test_pool(), int32_t, context), prompt.ids, (size_t)context * sizeof *prompt.ids);
    exhibits_draw(client, draw, room);
    while (client->told < (client->request.scores_prompt ? 1 : prompt.count))
        client_read(client, client->embedded[client->told]);
}

static void client_check(const Client *client, int64_t context)
{
    const Request *request = &client->request;
    cr_assert_eq(client->endings, 1);
    cr_assert(client->ending == ENDING_CANCELLED ? request->cancelled
              : client->ending == ENDING_STOPPED
                  ? client->told == client->stop_at
                  : client->told == min_i64(context, request->prompt.count + request->max_tokens));
}

static EngineStatistics crowd_serve(int64_t seed, EncoderUse use)
{
    Draw draw = draw_begin("scheduler", seed);
    OrderRoom room = {.sequences = draw_integer(&draw, 1, 9), .context = draw_integer(&draw, 1, 90)};
    room.logit_rows = room.sequences + draw_integer(&draw, 0, 5);
    room.rows = room.logit_rows + draw_integer(&draw, 0, 40);
    room.encoder.use = use;
    if (use == ENCODER_SPLICED) {
        room.encoder.spliced = (Range){draw_integer(&draw, 0, 1), draw_integer(&draw, 1, 20)};
        room.encoder.exhibit_rows = range_end(room.encoder.spliced);
    }
    if (use)
        room.encoder_rows =
            draw_integer(&draw, 1, 3) * (use == ENCODER_SPLICED ? room.encoder.exhibit_rows : room.context);
    int64_t pages = divide_up(order_cache_need(&room.encoder, room.context), PAGE_ROWS) + draw_integer(&draw, 0, 12);
    int stages = (int)draw_integer(&draw, 1, MOST_STAGES);
    Scheduler scheduler = scheduler_create(test_pool(), room, pages, stages);
    uint64_t *cache = POOL_NEW(test_pool(), uint64_t, pages * PAGE_ROWS);
    Sample *samples = POOL_NEW(test_pool(), Sample, room.logit_rows);
    Client *clients = POOL_NEW(test_pool(), Client, REQUESTS);
    Dispatch dispatches[MOST_STAGES];
    for (int i = 0; i < stages; i++)
        dispatches[i] = dispatch_create(test_pool(), room);

    for (int64_t came = 0, issued = 0, returned = 0; came < REQUESTS || scheduler.oldest;) {
        for (; came < REQUESTS && draw_chance(&draw, 3); came++) {
            client_draw(&clients[came], &draw, room);
            scheduler_add(&scheduler, &clients[came].request);
        }
        if (came && draw_chance(&draw, 50))
            clients[draw_integer(&draw, 0, came - 1)].request.cancelled = true;
        scheduler_sweep(&scheduler);
        while (issued - returned < stages && scheduler_fill(&scheduler, &dispatches[issued % stages]))
            issued++;
        cr_assert(issued > returned || !scheduler.oldest, "seed %d is stuck", (int)seed);
        if (issued > returned) {
            order_run(&dispatches[returned % stages].order, cache, samples);
            scheduler_return(&scheduler, &dispatches[returned++ % stages], samples, 1.0);
        }
    }
    for (int i = 0; i < REQUESTS; i++)
        client_check(&clients[i], room.context);
    cr_assert(scheduler.pages.spare == pages && !scheduler.statistics.running && !scheduler.statistics.waiting);
    return scheduler.statistics;
}

static void crowds_serve(EncoderUse use, int64_t least_preemptions, int64_t least_cached)
{
    int64_t preemptions = 0;
    int64_t cached = 0;
    for (int64_t seed = 0; seed < 300; seed++) {
        EngineStatistics statistics = crowd_serve(seed, use);
        preemptions += statistics.preemptions;
        cached += statistics.cached_tokens;
    }
    cr_expect(preemptions >= least_preemptions && cached >= least_cached, "%d pre-emptions, %d cached tokens",
              (int)preemptions, (int)cached);
}

Test(scheduler, every_request_sees_its_own_keys_and_ends_and_no_page_leaks)
{
    crowds_serve(ENCODER_NONE, 301, 3001);
}

Test(scheduler, every_request_attends_to_its_own_exhibit)
{
    crowds_serve(ENCODER_ATTENDED, 100, 0);
}

Test(scheduler, a_prefix_is_shared_only_where_its_spliced_exhibits_are_the_same)
{
    crowds_serve(ENCODER_SPLICED, 100, 1000);
}

Test(scheduler, running_sequences_are_spread_over_the_stages)
{
    OrderRoom room = {64, 8, 8, 32};
    Scheduler scheduler = scheduler_create(test_pool(), room, 16, 2);
    Dispatch dispatches[] = {dispatch_create(test_pool(), room), dispatch_create(test_pool(), room)};
    Client clients[6] = {0};
    Sample samples[8];
    for (int i = 0; i < COUNT_OF(clients); i++) {
        clients[i].request = (Request){{POOL_NEW(test_pool(), int32_t, 1), 1},
                                       9,
                                       .on_token = client_hear,
                                       .on_end = client_end,
                                       .context = &clients[i]};
        client_read(&clients[i], 0);
        scheduler_add(&scheduler, &clients[i].request);
    }
    cr_assert(scheduler_fill(&scheduler, &dispatches[0]));
    order_run(&dispatches[0].order, POOL_NEW(test_pool(), uint64_t, 256), samples);
    scheduler_return(&scheduler, &dispatches[0], samples, 1.0);
    for (int i = 0; i < 2; i++)
        cr_expect(scheduler_fill(&scheduler, &dispatches[i]) && dispatches[i].order.counts->sequences == 3);
    for (int i = 0; i < COUNT_OF(clients); i++)
        clients[i].request.cancelled = true;
    scheduler_sweep(&scheduler);
    for (int i = 0; i < 2; i++)
        scheduler_return(&scheduler, &dispatches[i], samples, 1.0);
    scheduler_sweep(&scheduler);
    cr_expect(!scheduler.oldest && scheduler.statistics.pages_in_use == 0);
}
