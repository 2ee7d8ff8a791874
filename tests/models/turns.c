/* Plain and steered requests in one scheduler, with a make-believe clock on which a pass costs its rows. */
#include "core/draw.h"
#include "models/inference/scheduler.h"
#include "tests/support/suite.h"

SUITE(turns);

enum { MOST_STAGES = 3, CLIENTS = 12, PASSES = 1500, PASS_COST = 4 };

/* It asks again as soon as it has its answer. */
typedef struct {
    Helm helm;
    Request request;
    uint32_t seed;
    int64_t next_read, ended;
    bool present;
} Client;

static void client_cue(const Helm *helm, int64_t position, Steer *steer)
{
    const Client *client = (const Client *)helm;
    cr_assert(position < client->request.prompt.count || position <= client->next_read);
    steer->step = (int32_t)position;
}

static bool client_hear(Request *request, const Sample *sample, bool of_prompt)
{
    cr_assert_null(request->helm);
    return true;
}

static void client_end(Request *request, Ending ending)
{
    Client *client = request->context;
    cr_assert(ending == ENDING_CANCELLED || !request->helm ||
              client->next_read == request->prompt.count + request->max_tokens - 1);
    client->ended++;
    client->present = false;
}

static void client_ask(Client *client, bool steered, Draw *draw, Scheduler *scheduler)
{
    int64_t context = scheduler->room.context;
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, context), draw_integer(draw, 1, context - 1)};
    client->seed = (uint32_t)draw_integer(draw, 0, 2);
    client->next_read = draw_integer(draw, 0, prompt.count - 1);
    client->helm = (Helm){&client->seed, draw_chance(draw, 2) ? &client->seed : NULL, client->next_read, client_cue};
    client->request = (Request){prompt,
                                draw_integer(draw, 1, context - prompt.count + 1),
                                .on_token = client_hear,
                                .on_end = client_end,
                                .context = client,
                                .helm = steered ? &client->helm : NULL};
    client->present = true;
    scheduler_add(scheduler, &client->request);
}

static void dispatch_check(const Dispatch *dispatch)
{
    const Order *order = &dispatch->order;
    const Steer *steer = order->helms.steers;
    for (int i = 0; i < order->counts->sequences; i++) {
        const Share *share = &dispatch->shares[i];
        Client *client = share->sequence->request->context;
        Segment segment = order->segments[i];
        for (int32_t row = segment.first_row; client->request.helm && row < segment.first_row + segment.rows;
             row++, steer++) {
            cr_assert(steer->input.place == row && steer->step == order->positions[row]);
            cr_assert(order->helms.mirrors[steer->mirror].seeds[0] == client->seed);
            cr_assert(client->helm.route_seeds ? order->helms.routes[steer->route] == client->seed
                                               : steer->route == NO_ROUTE);
        }
        cr_assert(!client->request.helm || !share->judged.count || share->judged.first == client->next_read);
        client->next_read += share->judged.count;
    }
    cr_assert(steer - order->helms.steers == order->counts->helms.steers && order->counts->helms.mirrors <= 3);
}

/* Gives the share of the time that went to plain sequences alone. */
static double crowd_serve(Scheduler *scheduler, Draw *draw, Client *clients, int plain)
{
    Dispatch dispatches[MOST_STAGES];
    Sample *samples = POOL_NEW(test_pool(), Sample, 2 * scheduler->room.logit_rows);
    double seconds[KIND_COUNT] = {0};
    int stages = scheduler->stages;
    for (int i = 0; i < stages; i++)
        dispatches[i] = dispatch_create(test_pool(), scheduler->room);
    for (int64_t issued = 0, returned = 0; returned < PASSES || scheduler->oldest;) {
        for (int i = 0; i < CLIENTS; i++) {
            if (!clients[i].present && returned < PASSES)
                client_ask(&clients[i], i >= plain, draw, scheduler);
            clients[i].request.cancelled = returned >= PASSES;
        }
        while (issued - returned < stages && scheduler_fill(scheduler, &dispatches[issued % stages]))
            issued++;
        cr_assert(issued > returned || returned >= PASSES, "it is stuck");
        if (issued > returned) {
            const Dispatch *dispatch = &dispatches[returned++ % stages];
            double cost = PASS_COST + dispatch->order.counts->rows;
            dispatch_check(dispatch);
            seconds[dispatch->order.counts->helms.steers ? KIND_STEERED : KIND_PLAIN] += cost;
            scheduler_return(scheduler, dispatch, samples, cost);
        }
        scheduler_sweep(scheduler);
    }
    cr_assert(scheduler->pages.spare == scheduler->pages.count && !scheduler->turns.steered_pages);
    return seconds[KIND_PLAIN] / (seconds[KIND_PLAIN] + seconds[KIND_STEERED]);
}

static Scheduler scheduler_draw(Draw *draw, int64_t least_sequences, int64_t spare_pages)
{
    OrderRoom room = {
        .sequences = draw_integer(draw, least_sequences, 9), .context = draw_integer(draw, 2, 40), .steered_blocks = 1};
    room.logit_rows = room.sequences + draw_integer(draw, 0, 5);
    room.rows = room.logit_rows + draw_integer(draw, 0, 40);
    Scheduler scheduler = scheduler_create(test_pool(), room, divide_up(room.context, PAGE_ROWS) + spare_pages,
                                           (int)draw_integer(draw, 1, MOST_STAGES));
    scheduler.turns.share = draw_real(draw, 0.05, 0.8);
    return scheduler;
}

Test(turns, no_request_of_either_kind_starves_however_little_room_there_is)
{
    for (int64_t seed = 0; seed < 150; seed++) {
        Draw draw = draw_begin("starving", seed);
        Scheduler scheduler = scheduler_draw(&draw, 1, draw_integer(&draw, 0, 8));
        Client clients[CLIENTS] = {0};
        crowd_serve(&scheduler, &draw, clients, (int)draw_integer(&draw, 0, CLIENTS));
        /* The last was cancelled. */
        for (int i = 0; i < CLIENTS; i++)
            cr_assert_gt(clients[i].ended, 1, "seed %d, client %d", (int)seed, i);
    }
}

Test(turns, plain_requests_keep_their_share_and_steered_ones_get_the_rest)
{
    for (int64_t seed = 0; seed < 100; seed++) {
        Draw draw = draw_begin("sharing", seed);
        Scheduler scheduler = scheduler_draw(&draw, 6, 30);
        Client clients[CLIENTS] = {0};
        double share = crowd_serve(&scheduler, &draw, clients, (int)draw_integer(&draw, 1, CLIENTS - 2));
        cr_assert(share > scheduler.turns.share - 0.02 && share < 0.5 + scheduler.turns.share / 2 + 0.05,
                  "seed %d: %f for %f", (int)seed, share, scheduler.turns.share);
    }
}

static void client_add(Client *client, Scheduler *scheduler, bool steered, int64_t prompt, int64_t max_tokens)
{
    client->helm = (Helm){&client->seed, .first_read = prompt - 1, client_cue};
    client->next_read = prompt + max_tokens - 1;
    client->request = (Request){{POOL_NEW(test_pool(), int32_t, prompt), prompt},
                                max_tokens,
                                .on_token = client_hear,
                                .on_end = client_end,
                                .context = client,
                                .helm = steered ? &client->helm : NULL};
    scheduler_add(scheduler, &client->request);
}

/* Serves all, and gives the passes that it took until one client had its answer. */
static int passes_until(Scheduler *scheduler, const Client *client)
{
    Dispatch dispatch = dispatch_create(test_pool(), scheduler->room);
    Sample samples[16] = {0};
    int passes = 0;
    scheduler->turns.share = 0.5;
    while (scheduler_fill(scheduler, &dispatch)) {
        passes += !client->ended;
        scheduler_return(scheduler, &dispatch, samples, 1.0);
        scheduler_sweep(scheduler);
    }
    cr_expect_null(scheduler->oldest);
    return passes;
}

/* Such sequences end in the pass that they start in, so between passes none runs. */
Test(turns, a_plain_request_does_not_wait_behind_a_queue_of_short_steered_ones)
{
    Scheduler scheduler = scheduler_create(test_pool(), (OrderRoom){16, 8, 8, 16, .steered_blocks = 1}, 8, 1);
    Client clients[CLIENTS] = {0};
    for (int i = 0; i < CLIENTS - 1; i++)
        client_add(&clients[i], &scheduler, true, 16, 1);
    client_add(&clients[CLIENTS - 1], &scheduler, false, 3, 1);
    cr_expect_eq(passes_until(&scheduler, &clients[CLIENTS - 1]), 2);
}

Test(turns, a_plain_request_passes_a_steered_one_that_waits_for_pages_which_it_does_not_need)
{
    Scheduler scheduler = scheduler_create(test_pool(), (OrderRoom){64, 8, 8, 128, .steered_blocks = 1}, 8, 1);
    Client clients[3] = {0};
    client_add(&clients[0], &scheduler, false, 50, 70);
    scheduler.turns.owed = 1.0;
    client_add(&clients[1], &scheduler, true, 100, 1);
    client_add(&clients[2], &scheduler, false, 3, 2);
    cr_expect_eq(passes_until(&scheduler, &clients[2]), 2);
}

Test(turns, the_engine_stands_still_only_just_after_plain_work_that_was_still_owed_time)
{
    Turns turns = {0.5, .crowds[KIND_PLAIN].present = 1};
    turns_charge(&turns, true, 0.5);
    turns_charge(&turns, false, 0.49);
    cr_expect(turns_pause(&turns) == 0.0 && !turns_favour_steered(&turns));
    turns.crowds[KIND_PLAIN].present = 0;
    cr_expect_float_eq(turns_pause(&turns), 0.01, 1e-12);
    turns_charge(&turns, true, 0.5);
    cr_expect(turns_pause(&turns) == 0.0 && turns.owed == 0.5);
}
