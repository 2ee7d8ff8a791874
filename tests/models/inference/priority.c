/* Interactive and background requests in one scheduler, on a simulated clock by which a step costs its tokens. The
 * background requests have custom inputs, so the tables of the proofs' extension are checked along the way. */
#include "core/math/rng.h"
#include "models/inference/engine/scheduler.h"
#include "models/inference/proofs/extension.h"
#include "tests/support/suite.h"

SUITE(priority);

enum { MAX_STAGES = 3, CLIENTS = 12, STEPS = 1500, FIXED_STEP_COST = 4, DISTINCT_SEEDS = 3 };

/* A client submits its next request as soon as the last has finished. */
typedef struct {
    SeededInput input;
    EngineRequest request;
    uint32_t seed; /* of its reflector and its route, in a model of one layer */
    int64_t next_output_position;
    int64_t finished_requests;
    bool has_request;
} Client;

static void client_seed_row(const SeededInput *input, int64_t position, SeededRow *row)
{
    const Client *client = (const Client *)input;
    cr_assert(position < client->request.prompt.count || position <= client->next_output_position);
    row->step = (int32_t)position;
}

static bool client_on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    cr_assert_null(request->custom_input);
    return true;
}

static void client_on_finish(EngineRequest *request, FinishReason reason)
{
    Client *client = request->context;
    if (request->custom_input && reason != FINISH_ABORT)
        cr_assert_eq(client->next_output_position, request->prompt.count + request->max_tokens - 1);
    client->finished_requests++;
    client->has_request = false;
}

typedef struct {
    PriorityClass priority;
    int64_t prompt_length, max_tokens;
    int64_t first_output_position; /* of a background request */
    bool forces_routing;
} RequestShape;

static void client_submit(Client *client, Scheduler *scheduler, RequestShape shape)
{
    client->next_output_position = shape.first_output_position;
    client->input = (SeededInput){
        .base.first_output_position = shape.first_output_position,
        .reflector_seeds = &client->seed,
        .route_seeds = shape.forces_routing ? &client->seed : NULL,
        .seed_row = client_seed_row,
    };
    client->request = (EngineRequest){
        .prompt = {POOL_NEW(test_pool(), int32_t, shape.prompt_length), shape.prompt_length},
        .max_tokens = shape.max_tokens,
        .priority = shape.priority,
        .on_token = client_on_token,
        .on_finish = client_on_finish,
        .context = client,
        .custom_input = shape.priority == PRIORITY_BACKGROUND ? &client->input.base : NULL,
    };
    client->has_request = true;
    scheduler_add(scheduler, &client->request);
}

static void client_submit_random(Client *client, Scheduler *scheduler, PriorityClass priority, Rng *rng)
{
    int64_t max_model_len = scheduler->limits.max_model_len;
    RequestShape shape = {.priority = priority, .prompt_length = rng_integer(rng, 1, max_model_len - 1)};
    client->seed = (uint32_t)rng_integer(rng, 0, DISTINCT_SEEDS - 1);
    shape.first_output_position = rng_integer(rng, 0, shape.prompt_length - 1);
    shape.forces_routing = rng_one_in(rng, 2);
    shape.max_tokens = rng_integer(rng, 1, max_model_len - shape.prompt_length + 1);
    client_submit(client, scheduler, shape);
}

static void seeded_row_check(const ScheduledBatch *batch, const Client *client, const SeededRow *seeded, int32_t row)
{
    const NoiseRow *reflectors = batch->extension_tables.data[PROOF_TABLE_REFLECTORS];
    const uint32_t *routes = batch->extension_tables.data[PROOF_TABLE_ROUTES];
    cr_assert(seeded->input.out_row == row && seeded->step == batch->positions[row]);
    cr_assert(reflectors[seeded->reflector].seeds[0] == client->seed);
    cr_assert(client->input.route_seeds ? routes[seeded->route] == client->seed : seeded->route == NO_ROUTE);
}

/* Checks the rows of each custom input, and that its hidden states come in order, each once. */
static void batch_check(const SchedulerOutput *scheduled)
{
    const ScheduledBatch *batch = &scheduled->batch;
    const SeededRow *seeded_rows = batch->extension_tables.data[PROOF_TABLE_ROWS];
    int32_t seeded_count = 0;
    for (int i = 0; i < batch->counts->sequences; i++) {
        const ScheduledChunk *chunk = &scheduled->chunks[i];
        Client *client = chunk->sequence->request->context;
        if (!client->request.custom_input)
            continue;
        Segment segment = batch->segments[i];
        for (int32_t row = segment.first_row; row < segment.first_row + segment.rows; row++)
            seeded_row_check(batch, client, &seeded_rows[seeded_count++], row);
        cr_assert(!chunk->outputs.count || chunk->outputs.first == client->next_output_position);
        client->next_output_position += chunk->outputs.count;
    }
    cr_assert(seeded_count == batch->counts->extension_rows[PROOF_TABLE_ROWS]);
    cr_assert(seeded_count == batch->counts->custom_tokens);
    cr_assert(batch->counts->extension_rows[PROOF_TABLE_REFLECTORS] <= DISTINCT_SEEDS);
}

/* Keeps all clients busy for STEPS steps, and then aborts their requests. The first `interactive_clients` are
 * interactive. Returns the share of the time that went to steps without background requests. */
static double clients_serve(Scheduler *scheduler, Rng *rng, Client *clients, int interactive_clients)
{
    int stages = scheduler->pipeline_stages;
    SchedulerOutput in_flight[MAX_STAGES];
    for (int i = 0; i < stages; i++)
        in_flight[i] = scheduler_output_create(test_pool(), scheduler->limits);
    SamplerOutput *outputs = POOL_NEW(test_pool(), SamplerOutput, 2 * scheduler->limits.max_logits);
    double seconds[PRIORITY_CLASS_COUNT] = {0};
    int64_t scheduled = 0;
    int64_t completed = 0;
    while (completed < STEPS || scheduler_has_requests(scheduler)) {
        bool is_over = completed >= STEPS;
        for (int i = 0; i < CLIENTS; i++) {
            PriorityClass priority = i < interactive_clients ? PRIORITY_INTERACTIVE : PRIORITY_BACKGROUND;
            if (!clients[i].has_request && !is_over)
                client_submit_random(&clients[i], scheduler, priority, rng);
            clients[i].request.aborted = is_over;
        }
        while (scheduled - completed < stages && scheduler_schedule(scheduler, &in_flight[scheduled % stages]))
            scheduled++;
        cr_assert(scheduled > completed || is_over, "the scheduler is stuck");
        if (scheduled > completed) {
            const SchedulerOutput *oldest = &in_flight[completed++ % stages];
            double cost = FIXED_STEP_COST + oldest->batch.counts->tokens;
            batch_check(oldest);
            seconds[oldest->batch.counts->custom_tokens ? PRIORITY_BACKGROUND : PRIORITY_INTERACTIVE] += cost;
            scheduler_update_from_output(scheduler, oldest, outputs, cost);
        }
        scheduler_free_finished(scheduler);
    }
    cr_assert(scheduler->block_pool.free_count == scheduler->block_pool.count);
    cr_assert(scheduler->priority.background_blocks == 0);
    return seconds[PRIORITY_INTERACTIVE] / (seconds[PRIORITY_INTERACTIVE] + seconds[PRIORITY_BACKGROUND]);
}

static Scheduler scheduler_with_extension(BatchLimits limits, int64_t kv_blocks, int stages)
{
    EngineExtension *extension = POOL_NEW(test_pool(), EngineExtension, 1);
    *extension = proof_extension_create(1);
    limits.extension = extension;
    return scheduler_create(test_pool(), limits, kv_blocks, stages);
}

/* Its KV cache has `spare_blocks` beyond those of one full sequence. */
static Scheduler scheduler_random(Rng *rng, int64_t min_seqs, int64_t spare_blocks)
{
    BatchLimits limits = {0};
    limits.max_seqs = rng_integer(rng, min_seqs, 9);
    limits.max_model_len = rng_integer(rng, 2, 40);
    limits.max_logits = limits.max_seqs + rng_integer(rng, 0, 5);
    limits.max_tokens = limits.max_logits + rng_integer(rng, 0, 40);
    int64_t kv_blocks = ceil_div(limits.max_model_len, KV_BLOCK_SIZE) + spare_blocks;
    Scheduler scheduler = scheduler_with_extension(limits, kv_blocks, (int)rng_integer(rng, 1, MAX_STAGES));
    scheduler.priority.interactive_share = rng_uniform(rng, 0.05, 0.8);
    return scheduler;
}

Test(priority, no_request_of_either_class_starves_however_small_the_kv_cache_is)
{
    for (int64_t seed = 0; seed < 150; seed++) {
        Rng rng = rng_create("starving", seed);
        int64_t spare_blocks = rng_integer(&rng, 0, 8);
        Scheduler scheduler = scheduler_random(&rng, 1, spare_blocks);
        Client clients[CLIENTS] = {0};
        clients_serve(&scheduler, &rng, clients, (int)rng_integer(&rng, 0, CLIENTS));
        /* Each client's last request was aborted, and so proves nothing. */
        for (int i = 0; i < CLIENTS; i++)
            cr_assert_gt(clients[i].finished_requests, 1, "seed %d, client %d", (int)seed, i);
    }
}

Test(priority, interactive_requests_keep_their_share_and_background_ones_get_the_rest)
{
    enum { MIN_SEQS = 6, SPARE_BLOCKS = 30 };
    for (int64_t seed = 0; seed < 100; seed++) {
        Rng rng = rng_create("sharing", seed);
        Scheduler scheduler = scheduler_random(&rng, MIN_SEQS, SPARE_BLOCKS);
        Client clients[CLIENTS] = {0};
        double share = clients_serve(&scheduler, &rng, clients, (int)rng_integer(&rng, 1, CLIENTS - 2));
        double promised = scheduler.priority.interactive_share;
        double halfway_to_all = (1.0 + promised) / 2;
        cr_assert(share > promised - 0.02 && share < halfway_to_all + 0.05, "seed %d: %f for %f", (int)seed, share,
                  promised);
    }
}

static void interactive_submit(Client *client, Scheduler *scheduler, int64_t prompt_length, int64_t max_tokens)
{
    client_submit(client, scheduler, (RequestShape){.prompt_length = prompt_length, .max_tokens = max_tokens});
}

/* It finishes with its prefill. */
static void background_submit(Client *client, Scheduler *scheduler, int64_t prompt_length)
{
    RequestShape shape = {
        .priority = PRIORITY_BACKGROUND,
        .prompt_length = prompt_length,
        .max_tokens = 1,
        .first_output_position = prompt_length - 1,
    };
    client_submit(client, scheduler, shape);
}

/* Serves all requests, and returns how many steps it took until that of `client` had finished. */
static int steps_until_finished(Scheduler *scheduler, const Client *client)
{
    SchedulerOutput scheduled = scheduler_output_create(test_pool(), scheduler->limits);
    SamplerOutput *outputs = POOL_NEW(test_pool(), SamplerOutput, 2 * scheduler->limits.max_logits);
    int steps = 0;
    scheduler->priority.interactive_share = 0.5;
    while (scheduler_schedule(scheduler, &scheduled)) {
        if (!client->finished_requests)
            steps++;
        batch_check(&scheduled);
        scheduler_update_from_output(scheduler, &scheduled, outputs, 1.0);
        scheduler_free_finished(scheduler);
    }
    cr_expect_not(scheduler_has_requests(scheduler));
    return steps;
}

enum { SMALL_CACHE_BLOCKS = 8 };

/* Each background request fills one step and finishes in it, so between steps none of them is running. */
Test(priority, an_interactive_request_does_not_wait_behind_a_queue_of_short_background_ones)
{
    BatchLimits limits = {.max_tokens = 16, .max_seqs = 8, .max_logits = 8, .max_model_len = 16};
    Scheduler scheduler = scheduler_with_extension(limits, SMALL_CACHE_BLOCKS, 1);
    Client clients[CLIENTS] = {0};
    Client *last = &clients[CLIENTS - 1];
    for (Client *client = clients; client < last; client++)
        background_submit(client, &scheduler, limits.max_tokens);
    interactive_submit(last, &scheduler, 3, 1);
    cr_expect_eq(steps_until_finished(&scheduler, last), 2);
}

/* The first request takes 4 of the 8 KV blocks, the second needs 7, and the third needs 1. */
Test(priority, an_interactive_request_passes_a_background_one_that_waits_for_blocks_which_it_does_not_need)
{
    BatchLimits limits = {.max_tokens = 64, .max_seqs = 8, .max_logits = 8, .max_model_len = 128};
    Scheduler scheduler = scheduler_with_extension(limits, SMALL_CACHE_BLOCKS, 1);
    Client clients[3] = {0};
    scheduler.priority.seconds_owed = 1.0;
    interactive_submit(&clients[0], &scheduler, 50, 70);
    background_submit(&clients[1], &scheduler, 100);
    interactive_submit(&clients[2], &scheduler, 3, 2);
    cr_expect_eq(steps_until_finished(&scheduler, &clients[2]), 2);
}

Test(priority, the_engine_pauses_only_just_after_interactive_work_that_was_still_owed_time)
{
    PriorityPolicy policy = {.interactive_share = 0.5, .load[PRIORITY_INTERACTIVE].present = 1};
    priority_charge_step(&policy, true, 0.5);
    priority_charge_step(&policy, false, 0.49);
    cr_expect(priority_pause_seconds(&policy) == 0.0 && !priority_allows_background(&policy));
    policy.load[PRIORITY_INTERACTIVE].present = 0;
    cr_expect_float_eq(priority_pause_seconds(&policy), 0.01, 1e-12);
    priority_charge_step(&policy, true, 0.5);
    cr_expect(priority_pause_seconds(&policy) == 0.0 && policy.seconds_owed == 0.5);
}
