/* The scheduler over a make-believe model, whose cache holds for each token a hash of all the tokens up to it. */
#include "models/inference/engine/scheduler.h"

#include <string.h>

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(scheduler);

enum { VOCABULARY = 3, MAX_STAGES = 4, REQUESTS = 60 };

typedef struct {
    EngineRequest request;
    int32_t *embedded; /* the prompt, with the exhibits' rows in their places */
    uint64_t hash;
    int64_t told, stop_at;
    int endings;
    FinishReason ending;
} Client;

static uint64_t hash_extend(uint64_t hash, int32_t id)
{
    return random_bits(hash, (uint64_t)id);
}

/* A sample says which hash its row had. */
static SamplerOutput sample_of(uint64_t hash)
{
    return (SamplerOutput){{(int32_t)(hash % VOCABULARY), (float)(hash >> 44)}};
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
static void encoder_run(const ScheduledBatch *order, uint64_t *cache)
{
    const EncoderBatch *exhibits = &order->encoder;
    for (const Segment *own = exhibits->segments; own < exhibits->segments + order->counts->encoder_inputs; own++)
        for (int32_t row = own->first_row; row < own->first_row + own->rows; row++) {
            int32_t value =
                exhibit_row((const int32_t *)exhibits->content + own->first_row, own->rows, exhibits->positions[row]);
            if (order->limits.encoder.mode == ENCODER_CROSS_ATTENTION)
                cache[exhibits->slot_mapping[row]] = (uint64_t)value;
            for (int i = 0; i < order->counts->placeholders; i++)
                if (exhibits->spliced_rows[i] == row)
                    order->input_ids[exhibits->placeholder_rows[i]] = value;
        }
}

static uint64_t cache_read(const ScheduledBatch *order, const uint64_t *cache, const Segment *segment, int32_t key)
{
    return cache[order->block_table[(segment->first_key + key) / KV_BLOCK_SIZE] * KV_BLOCK_SIZE + key % KV_BLOCK_SIZE];
}

static void order_run(const ScheduledBatch *order, uint64_t *cache, SamplerOutput *samples)
{
    encoder_run(order, cache);
    for (int index = 0; index < order->counts->sequences; index++) {
        const Segment *segment = &order->segments[index];
        const Segment *cross = &order->cross_segments[index];
        uint64_t hash = 0;
        /* Every key that attention would read goes into the hash. */
        for (int32_t key = 0; order->limits.encoder.mode == ENCODER_CROSS_ATTENTION && key < cross->keys; key++)
            hash = hash_extend(hash, (int32_t)cache_read(order, cache, cross, key));
        for (int32_t key = 0, cached = segment->keys - segment->rows; key < segment->keys; key++) {
            int32_t row = segment->first_row + key - cached;
            if (key >= cached)
                cache[order->slot_mapping[row]] = hash_extend(hash, order->input_ids[row]);
            cr_assert(key < cached || order->positions[row] == key);
            hash = hash_extend(hash, (int32_t)(cache_read(order, cache, segment, key) >> 33));
            for (int i = 0; key >= cached && i < order->counts->logits; i++)
                samples[i] = order->logit_indices[i] == row ? sample_of(hash) : samples[i];
        }
    }
}

static void client_read(Client *client, int32_t id)
{
    client->hash = hash_extend(client->hash, (int32_t)(hash_extend(client->hash, id) >> 33));
    client->told++;
}

static bool client_hear(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Client *client = request->context;
    cr_assert_eq(of_prompt, client->told < request->prompt.count);
    cr_assert(sample->token.logprob == sample_of(client->hash).token.logprob && !client->endings);
    client_read(client, of_prompt ? client->embedded[client->told] : sample->token.id);
    return client->told != client->stop_at;
}

static void client_end(EngineRequest *request, FinishReason ending)
{
    Client *client = request->context;
    client->endings++;
    client->ending = ending;
}

/* Many exhibits are alike, and lie in the same places. */
static void exhibits_draw(Client *client, Rng *rng, BatchLimits room)
{
    const EncoderConfig *encoder = &room.encoder;
    EncoderInput *items = POOL_NEW(test_pool(), EncoderInput, room.max_model_len);
    int count = 0;
    bool attends = encoder->mode == ENCODER_CROSS_ATTENTION;
    for (int64_t place = 0; attends ? !count : encoder->mode; count++) {
        place += attends ? 0 : 7 * rng_integer(rng, 0, 2);
        if (place + encoder->spliced_rows.count > client->request.prompt.count)
            break;
        int64_t rows = attends ? rng_integer(rng, 1, room.max_model_len) : encoder->rows_per_input;
        int32_t *ids = POOL_NEW(test_pool(), int32_t, rows);
        ids[rows - 1] = rng_one_in(rng, 4);
        items[count] = (EncoderInput){.rows = rows, .ids = ids, .placeholder_offset = place};
        for (int64_t row = 0; attends && row < rows; row++)
            client->hash = hash_extend(client->hash, exhibit_row(ids, rows, row));
        for (int64_t row = encoder->spliced_rows.first; row < range_end(encoder->spliced_rows); row++)
            client->embedded[place++] = exhibit_row(ids, rows, row);
    }
    client->request.encoder_inputs = (EncoderInputs){items, count};
}

/* Most prompts begin alike. */
static void client_draw(Client *client, Rng *rng, BatchLimits room)
{
    int64_t context = room.max_model_len;
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, context), rng_integer(rng, 1, context)};
    for (int64_t i = rng_integer(rng, 0, context); i < prompt.count; i++)
        prompt.ids[i] = (int32_t)rng_integer(rng, 0, VOCABULARY - 1);
    client->request = (EngineRequest){.prompt = prompt,
                                      .max_tokens = rng_integer(rng, 0, context),
                                      .prompt_logprobs = rng_one_in(rng, 4),
                                      .on_token = client_hear,
                                      .on_finish = client_end,
                                      .context = client};
    client->stop_at = rng_integer(rng, 0, 4 * context);
    client->embedded =
        memcpy(POOL_NEW(test_pool(), int32_t, context), prompt.ids, (size_t)context * sizeof *prompt.ids);
    exhibits_draw(client, rng, room);
    while (client->told < (client->request.prompt_logprobs ? 1 : prompt.count))
        client_read(client, client->embedded[client->told]);
}

static void client_check(const Client *client, int64_t context)
{
    const EngineRequest *request = &client->request;
    cr_assert_eq(client->endings, 1);
    cr_assert(client->ending == FINISH_ABORT ? request->aborted
              : client->ending == FINISH_STOP
                  ? client->told == client->stop_at
                  : client->told == min_i64(context, request->prompt.count + request->max_tokens));
}

static EngineStats crowd_serve(int64_t seed, EncoderMode use)
{
    Rng rng = rng_create("scheduler", seed);
    BatchLimits room = {.max_seqs = rng_integer(&rng, 1, 9), .max_model_len = rng_integer(&rng, 1, 90)};
    room.max_logits = room.max_seqs + rng_integer(&rng, 0, 5);
    room.max_tokens = room.max_logits + rng_integer(&rng, 0, 40);
    room.encoder.mode = use;
    if (use == ENCODER_SPLICED) {
        room.encoder.spliced_rows = (Range){rng_integer(&rng, 0, 1), rng_integer(&rng, 1, 20)};
        room.encoder.rows_per_input = range_end(room.encoder.spliced_rows);
    }
    if (use)
        room.max_encoder_rows =
            rng_integer(&rng, 1, 3) * (use == ENCODER_SPLICED ? room.encoder.rows_per_input : room.max_model_len);
    int64_t pages = ceil_div(kv_cache_tokens_for_length(&room.encoder, room.max_model_len), KV_BLOCK_SIZE) +
                    rng_integer(&rng, 0, 12);
    int stages = (int)rng_integer(&rng, 1, MAX_STAGES);
    Scheduler scheduler = scheduler_create(test_pool(), room, pages, stages);
    uint64_t *cache = POOL_NEW(test_pool(), uint64_t, pages * KV_BLOCK_SIZE);
    SamplerOutput *samples = POOL_NEW(test_pool(), SamplerOutput, room.max_logits);
    Client *clients = POOL_NEW(test_pool(), Client, REQUESTS);
    SchedulerOutput dispatches[MAX_STAGES];
    for (int i = 0; i < stages; i++)
        dispatches[i] = scheduler_output_create(test_pool(), room);

    for (int64_t came = 0, issued = 0, returned = 0; came < REQUESTS || scheduler.oldest;) {
        for (; came < REQUESTS && rng_one_in(&rng, 3); came++) {
            client_draw(&clients[came], &rng, room);
            scheduler_add(&scheduler, &clients[came].request);
        }
        if (came && rng_one_in(&rng, 50))
            clients[rng_integer(&rng, 0, came - 1)].request.aborted = true;
        scheduler_free_finished(&scheduler);
        while (issued - returned < stages && scheduler_schedule(&scheduler, &dispatches[issued % stages]))
            issued++;
        cr_assert(issued > returned || !scheduler.oldest, "seed %d is stuck", (int)seed);
        if (issued > returned) {
            order_run(&dispatches[returned % stages].batch, cache, samples);
            scheduler_update_from_output(&scheduler, &dispatches[returned++ % stages], samples, 1.0);
        }
    }
    for (int i = 0; i < REQUESTS; i++)
        client_check(&clients[i], room.max_model_len);
    cr_assert(scheduler.block_pool.free_count == pages && !scheduler.stats.running && !scheduler.stats.waiting);
    return scheduler.stats;
}

static void crowds_serve(EncoderMode use, int64_t least_preemptions, int64_t least_cached)
{
    int64_t preemptions = 0;
    int64_t cached = 0;
    for (int64_t seed = 0; seed < 300; seed++) {
        EngineStats statistics = crowd_serve(seed, use);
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
    crowds_serve(ENCODER_CROSS_ATTENTION, 100, 0);
}

Test(scheduler, a_prefix_is_shared_only_where_its_spliced_exhibits_are_the_same)
{
    crowds_serve(ENCODER_SPLICED, 100, 1000);
}

Test(scheduler, running_sequences_are_spread_over_the_stages)
{
    BatchLimits room = {.max_tokens = 64, .max_seqs = 8, .max_logits = 8, .max_model_len = 32};
    Scheduler scheduler = scheduler_create(test_pool(), room, 16, 2);
    SchedulerOutput dispatches[] = {scheduler_output_create(test_pool(), room),
                                    scheduler_output_create(test_pool(), room)};
    Client clients[6] = {0};
    SamplerOutput samples[8];
    for (int i = 0; i < COUNT_OF(clients); i++) {
        clients[i].request = (EngineRequest){.prompt = {POOL_NEW(test_pool(), int32_t, 1), 1},
                                             .max_tokens = 9,
                                             .on_token = client_hear,
                                             .on_finish = client_end,
                                             .context = &clients[i]};
        client_read(&clients[i], 0);
        scheduler_add(&scheduler, &clients[i].request);
    }
    cr_assert(scheduler_schedule(&scheduler, &dispatches[0]));
    order_run(&dispatches[0].batch, POOL_NEW(test_pool(), uint64_t, 256), samples);
    scheduler_update_from_output(&scheduler, &dispatches[0], samples, 1.0);
    for (int i = 0; i < 2; i++)
        cr_expect(scheduler_schedule(&scheduler, &dispatches[i]) && dispatches[i].batch.counts->sequences == 3);
    for (int i = 0; i < COUNT_OF(clients); i++)
        clients[i].request.aborted = true;
    scheduler_free_finished(&scheduler);
    for (int i = 0; i < 2; i++)
        scheduler_update_from_output(&scheduler, &dispatches[i], samples, 1.0);
    scheduler_free_finished(&scheduler);
    cr_expect(!scheduler.oldest && scheduler.stats.kv_blocks_in_use == 0);
}
