/* Plain and steered requests in one scheduler, with a make-believe clock on which a pass costs its rows. */
#include "core/math/rng.h"
#include "models/inference/engine/scheduler.h"
#include "tests/support/suite.h"

SUITE(turns);

enum { MAX_STAGES = 3, CLIENTS = 12, PASSES = 1500, PASS_COST = 4 };

/* It asks again as soon as it has its answer. */
typedef struct {
    Helm helm;
    EngineRequest request;
    uint32_t seed;
    int64_t next_read, ended;
    bool present;
} Client;

static void client_cue(const Helm *helm, int64_t position, SeededRow *steer)
{
    const Client *client = (const Client *)helm;
    cr_assert(position < client->request.prompt.count || position <= client->next_read);
    steer->step = (int32_t)position;
}

static bool client_hear(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    cr_assert_null(request->helm);
    return true;
}

static void client_end(EngineRequest *request, FinishReason ending)
{
    Client *client = request->context;
    cr_assert(ending == FINISH_ABORT || !request->helm ||
              client->next_read == request->prompt.count + request->max_tokens - 1);
    client->ended++;
    client->present = false;
}

static void client_ask(Client *client, bool steered, Rng *rng, Scheduler *scheduler)
{
    int64_t context = scheduler->limits.max_model_len;
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, context), rng_integer(rng, 1, context - 1)};
    client->seed = (uint32_t)rng_integer(rng, 0, 2);
    client->next_read = rng_integer(rng, 0, prompt.count - 1);
    client->helm = (Helm){.mirror_seeds = &client->seed,
                          .route_seeds = rng_one_in(rng, 2) ? &client->seed : NULL,
                          .first_read = client->next_read,
                          .cue = client_cue};
    client->request = (EngineRequest){.prompt = prompt,
                                      .max_tokens = rng_integer(rng, 1, context - prompt.count + 1),
                                      .on_token = client_hear,
                                      .on_finish = client_end,
                                      .context = client,
                                      .helm = steered ? &client->helm : NULL};
    client->present = true;
    scheduler_add(scheduler, &client->request);
}

static void dispatch_check(const SchedulerOutput *dispatch)
{
    const ScheduledBatch *order = &dispatch->batch;
    const SeededRow *steer = order->helms.steers;
    for (int i = 0; i < order->counts->sequences; i++) {
        const ScheduledChunk *share = &dispatch->chunks[i];
        Client *client = share->sequence->request->context;
        Segment segment = order->segments[i];
        for (int32_t row = segment.first_row; client->request.helm && row < segment.first_row + segment.rows;
             row++, steer++) {
            cr_assert(steer->input.out_row == row && steer->step == order->positions[row]);
            cr_assert(order->helms.mirrors[steer->reflector].seeds[0] == client->seed);
            cr_assert(client->helm.route_seeds ? order->helms.routes[steer->route] == client->seed
                                               : steer->route == NO_ROUTE);
        }
        cr_assert(!client->request.helm || !share->outputs.count || share->outputs.first == client->next_read);
        client->next_read += share->outputs.count;
    }
    cr_assert(steer - order->helms.steers == order->counts->helms.steers && order->counts->helms.mirrors <= 3);
}

/* Gives the share of the time that went to plain sequences alone. */
static double crowd_serve(Scheduler *scheduler, Rng *rng, Client *clients, int plain)
{
    SchedulerOutput dispatches[MAX_STAGES];
    SamplerOutput *samples = POOL_NEW(test_pool(), SamplerOutput, 2 * scheduler->limits.max_logits);
    double seconds[PRIORITY_CLASS_COUNT] = {0};
    int stages = scheduler->pipeline_stages;
    for (int i = 0; i < stages; i++)
        dispatches[i] = scheduler_output_create(test_pool(), scheduler->limits);
    for (int64_t issued = 0, returned = 0; returned < PASSES || scheduler->oldest;) {
        for (int i = 0; i < CLIENTS; i++) {
            if (!clients[i].present && returned < PASSES)
                client_ask(&clients[i], i >= plain, rng, scheduler);
            clients[i].request.aborted = returned >= PASSES;
        }
        while (issued - returned < stages && scheduler_schedule(scheduler, &dispatches[issued % stages]))
            issued++;
        cr_assert(issued > returned || returned >= PASSES, "it is stuck");
        if (issued > returned) {
            const SchedulerOutput *dispatch = &dispatches[returned++ % stages];
            double cost = PASS_COST + dispatch->batch.counts->tokens;
            dispatch_check(dispatch);
            seconds[dispatch->batch.counts->helms.steers ? PRIORITY_BACKGROUND : PRIORITY_INTERACTIVE] += cost;
            scheduler_update_from_output(scheduler, dispatch, samples, cost);
        }
        scheduler_free_finished(scheduler);
    }
    cr_assert(scheduler->block_pool.free_count == scheduler->block_pool.count &&
              !scheduler->priority.background_blocks);
    return seconds[PRIORITY_INTERACTIVE] / (seconds[PRIORITY_INTERACTIVE] + seconds[PRIORITY_BACKGROUND]);
}

static Scheduler scheduler_draw(Rng *rng, int64_t least_sequences, int64_t spare_pages)
{
    BatchLimits room = {.max_seqs = rng_integer(rng, least_sequences, 9),
                        .max_model_len = rng_integer(rng, 2, 40),
                        .steered_blocks = 1};
    room.max_logits = room.max_seqs + rng_integer(rng, 0, 5);
    room.max_tokens = room.max_logits + rng_integer(rng, 0, 40);
    Scheduler scheduler = scheduler_create(test_pool(), room, ceil_div(room.max_model_len, KV_BLOCK_SIZE) + spare_pages,
                                           (int)rng_integer(rng, 1, MAX_STAGES));
    scheduler.priority.interactive_share = rng_uniform(rng, 0.05, 0.8);
    return scheduler;
}

Test(turns, no_request_of_either_kind_starves_however_little_room_there_is)
{
    for (int64_t seed = 0; seed < 150; seed++) {
        Rng rng = rng_create("starving", seed);
        Scheduler scheduler = scheduler_draw(&rng, 1, rng_integer(&rng, 0, 8));
        Client clients[CLIENTS] = {0};
        crowd_serve(&scheduler, &rng, clients, (int)rng_integer(&rng, 0, CLIENTS));
        /* The last was cancelled. */
        for (int i = 0; i < CLIENTS; i++)
            cr_assert_gt(clients[i].ended, 1, "seed %d, client %d", (int)seed, i);
    }
}

Test(turns, plain_requests_keep_their_share_and_steered_ones_get_the_rest)
{
    for (int64_t seed = 0; seed < 100; seed++) {
        Rng rng = rng_create("sharing", seed);
        Scheduler scheduler = scheduler_draw(&rng, 6, 30);
        Client clients[CLIENTS] = {0};
        double share = crowd_serve(&scheduler, &rng, clients, (int)rng_integer(&rng, 1, CLIENTS - 2));
        cr_assert(share > scheduler.priority.interactive_share - 0.02 &&
                      share < 0.5 + scheduler.priority.interactive_share / 2 + 0.05,
                  "seed %d: %f for %f", (int)seed, share, scheduler.priority.interactive_share);
    }
}

static void client_add(Client *client, Scheduler *scheduler, bool steered, int64_t prompt, int64_t max_tokens)
{
    client->helm = (Helm){.mirror_seeds = &client->seed, .first_read = prompt - 1, .cue = client_cue};
    client->next_read = prompt + max_tokens - 1;
    client->request = (EngineRequest){.prompt = {POOL_NEW(test_pool(), int32_t, prompt), prompt},
                                      .max_tokens = max_tokens,
                                      .on_token = client_hear,
                                      .on_finish = client_end,
                                      .context = client,
                                      .helm = steered ? &client->helm : NULL};
    scheduler_add(scheduler, &client->request);
}

/* Serves all, and gives the passes that it took until one client had its answer. */
static int passes_until(Scheduler *scheduler, const Client *client)
{
    SchedulerOutput dispatch = scheduler_output_create(test_pool(), scheduler->limits);
    SamplerOutput samples[16] = {0};
    int passes = 0;
    scheduler->priority.interactive_share = 0.5;
    while (scheduler_schedule(scheduler, &dispatch)) {
        passes += !client->ended;
        scheduler_update_from_output(scheduler, &dispatch, samples, 1.0);
        scheduler_free_finished(scheduler);
    }
    cr_expect_null(scheduler->oldest);
    return passes;
}

/* Such sequences end in the pass that they start in, so between passes none runs. */
Test(turns, a_plain_request_does_not_wait_behind_a_queue_of_short_steered_ones)
{
    Scheduler scheduler = scheduler_create(
        test_pool(),
        (BatchLimits){.max_tokens = 16, .max_seqs = 8, .max_logits = 8, .max_model_len = 16, .steered_blocks = 1}, 8,
        1);
    Client clients[CLIENTS] = {0};
    for (int i = 0; i < CLIENTS - 1; i++)
        client_add(&clients[i], &scheduler, true, 16, 1);
    client_add(&clients[CLIENTS - 1], &scheduler, false, 3, 1);
    cr_expect_eq(passes_until(&scheduler, &clients[CLIENTS - 1]), 2);
}

Test(turns, a_plain_request_passes_a_steered_one_that_waits_for_pages_which_it_does_not_need)
{
    Scheduler scheduler = scheduler_create(
        test_pool(),
        (BatchLimits){.max_tokens = 64, .max_seqs = 8, .max_logits = 8, .max_model_len = 128, .steered_blocks = 1}, 8,
        1);
    Client clients[3] = {0};
    client_add(&clients[0], &scheduler, false, 50, 70);
    scheduler.priority.seconds_owed = 1.0;
    client_add(&clients[1], &scheduler, true, 100, 1);
    client_add(&clients[2], &scheduler, false, 3, 2);
    cr_expect_eq(passes_until(&scheduler, &clients[2]), 2);
}

Test(turns, the_engine_stands_still_only_just_after_plain_work_that_was_still_owed_time)
{
    PriorityPolicy turns = {.interactive_share = 0.5, .load[PRIORITY_INTERACTIVE].present = 1};
    priority_charge_step(&turns, true, 0.5);
    priority_charge_step(&turns, false, 0.49);
    cr_expect(priority_pause_seconds(&turns) == 0.0 && !priority_allows_background(&turns));
    turns.load[PRIORITY_INTERACTIVE].present = 0;
    cr_expect_float_eq(priority_pause_seconds(&turns), 0.01, 1e-12);
    priority_charge_step(&turns, true, 0.5);
    cr_expect(priority_pause_seconds(&turns) == 0.0 && turns.seconds_owed == 0.5);
}
