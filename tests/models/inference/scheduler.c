/* The schedulers and their load balancer over a fake model, whose KV cache holds for each token a hash of all the
 * tokens up to it. Any wrong rank, slot, block table or cached prefix changes the hash, which each request also works
 * out for itself. */
#include <string.h>

#include "core/math/rng.h"
#include "models/inference/engine/load_balancer.h"
#include "tests/support/suite.h"

SUITE(scheduler);

enum { VOCAB_SIZE = 3, MAX_STAGES = 4, MAX_RANKS = 3, REQUESTS = 60 };

static uint64_t hash_extend(uint64_t hash, int32_t id)
{
    return random_bits(hash, (uint64_t)id);
}

static int32_t hash_to_id(uint64_t hash)
{
    return (int32_t)(hash >> 33);
}

/* The log-probability carries as many bits of the hash as a float can hold. */
static SamplerOutput output_of_hash(uint64_t hash)
{
    return (SamplerOutput){.token = {.id = (int32_t)(hash % VOCAB_SIZE), .logprob = (float)(hash >> 44)}};
}

/* Each row of the fake encoder's output depends on its whole input. */
static int32_t encoder_output(const int32_t *ids, int64_t rows, int64_t row)
{
    uint64_t hash = (uint64_t)row;
    for (int64_t i = 0; i < rows; i++)
        hash = hash_extend(hash, ids[i]);
    return hash_to_id(hash);
}

/* Stores rows for cross-attention in the KV cache, and writes spliced ones over their placeholders' ids. */
static void encoder_run(const ScheduledBatch *batch, uint64_t *kv_cache)
{
    const EncoderBatch *encoder = &batch->encoder;
    for (int input = 0; input < batch->counts->encoder_inputs; input++) {
        Segment segment = encoder->segments[input];
        const int32_t *ids = (const int32_t *)encoder->content + segment.first_row;
        for (int32_t row = segment.first_row; row < segment.first_row + segment.rows; row++) {
            int32_t value = encoder_output(ids, segment.rows, encoder->positions[row]);
            if (batch->limits.encoder.mode == ENCODER_CROSS_ATTENTION)
                kv_cache[encoder->slot_mapping[row]] = (uint64_t)value;
            for (int i = 0; i < batch->counts->placeholders; i++)
                if (encoder->spliced_rows[i] == row)
                    batch->input_ids[encoder->placeholder_rows[i]] = value;
        }
    }
}

static uint64_t kv_cache_read(const ScheduledBatch *batch, const uint64_t *kv_cache, Segment segment, int32_t key)
{
    int32_t block = batch->block_table[(segment.first_key + key) / KV_BLOCK_SIZE];
    return kv_cache[block * KV_BLOCK_SIZE + key % KV_BLOCK_SIZE];
}

/* Every key that attention would read goes into the hash. */
static void sequence_run(const ScheduledBatch *batch, int index, uint64_t *kv_cache, SamplerOutput *outputs)
{
    uint64_t hash = 0;
    if (batch->limits.encoder.mode == ENCODER_CROSS_ATTENTION) {
        Segment cross = batch->cross_segments[index];
        for (int32_t key = 0; key < cross.keys; key++)
            hash = hash_extend(hash, (int32_t)kv_cache_read(batch, kv_cache, cross, key));
    }
    Segment segment = batch->segments[index];
    int32_t cached = segment.keys - segment.rows;
    for (int32_t key = 0; key < cached; key++)
        hash = hash_extend(hash, hash_to_id(kv_cache_read(batch, kv_cache, segment, key)));
    for (int32_t key = cached; key < segment.keys; key++) {
        int32_t row = segment.first_row + key - cached;
        cr_assert(batch->positions[row] == key);
        kv_cache[batch->slot_mapping[row]] = hash_extend(hash, batch->input_ids[row]);
        hash = hash_extend(hash, hash_to_id(kv_cache_read(batch, kv_cache, segment, key)));
        for (int i = 0; i < batch->counts->logits; i++)
            if (batch->logit_indices[i] == row)
                outputs[i] = output_of_hash(hash);
    }
}

/* A device copies all slots at once, so none may be both read and written. */
static void copies_check(const ScheduledBatch *batch)
{
    bool overlap = false;
    for (int i = 0; i < batch->counts->copied_slots; i++)
        for (int j = 0; j < batch->counts->copied_slots; j++)
            overlap = overlap || batch->copy_sources[i] == batch->copy_destinations[j];
    cr_assert_not(overlap);
}

/* Here a sequence's keys depend on those before them, so slots are copied anew after each sequence. */
static void slots_copy(const ScheduledBatch *batch, uint64_t *kv_cache)
{
    for (int i = 0; i < batch->counts->copied_slots; i++)
        kv_cache[batch->copy_destinations[i]] = kv_cache[batch->copy_sources[i]];
}

static void model_run(const ScheduledBatch *batch, uint64_t *kv_cache, SamplerOutput *outputs)
{
    encoder_run(batch, kv_cache);
    copies_check(batch);
    slots_copy(batch, kv_cache);
    for (int i = 0; i < batch->counts->sequences; i++) {
        sequence_run(batch, i, kv_cache, outputs);
        slots_copy(batch, kv_cache);
    }
}

typedef struct {
    EngineRequest request;
    int32_t *embedded; /* the prompt, with the encoder's rows in place of the placeholders */
    uint64_t hash;     /* what the model should have after `length` tokens */
    int64_t length;
    int64_t stop_at; /* the length at which `on_token` stops it */
    int finish_calls;
    FinishReason finish_reason;
} Client;

static void client_append(Client *client, int32_t id)
{
    client->hash = hash_extend(client->hash, hash_to_id(hash_extend(client->hash, id)));
    client->length++;
}

static bool client_on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    Client *client = request->context;
    cr_assert_eq(is_prompt_token, client->length < request->prompt.count);
    cr_assert(output->token.logprob == output_of_hash(client->hash).token.logprob && !client->finish_calls);
    client_append(client, is_prompt_token ? client->embedded[client->length] : output->token.id);
    return client->length != client->stop_at;
}

static void client_on_finish(EngineRequest *request, FinishReason reason)
{
    Client *client = request->context;
    client->finish_calls++;
    client->finish_reason = reason;
}

/* Most inputs of one length are alike, and the others differ only in their last row. */
static EncoderInput encoder_input_random(Rng *rng, int64_t rows)
{
    int32_t *ids = POOL_NEW(test_pool(), int32_t, rows);
    ids[rows - 1] = rng_one_in(rng, 4);
    return (EncoderInput){.rows = rows, .ids = ids};
}

static void client_add_cross_attention_input(Client *client, Rng *rng, int64_t max_rows)
{
    EncoderInput *input = POOL_NEW(test_pool(), EncoderInput, 1);
    *input = encoder_input_random(rng, rng_integer(rng, 1, max_rows));
    for (int64_t row = 0; row < input->rows; row++)
        client->hash = hash_extend(client->hash, encoder_output(input->ids, input->rows, row));
    client->request.encoder_inputs = (EncoderInputs){input, 1};
}

/* The gaps between inputs have only three sizes, so many requests have theirs at the same offsets. */
static void client_add_spliced_inputs(Client *client, Rng *rng, const EncoderConfig *encoder)
{
    enum { GAP = 7 };
    int64_t prompt_length = client->request.prompt.count;
    EncoderInput *inputs = POOL_NEW(test_pool(), EncoderInput, prompt_length);
    int count = 0;
    int64_t offset = GAP * rng_integer(rng, 0, 2);
    while (offset + encoder->spliced_rows.count <= prompt_length) {
        EncoderInput *input = &inputs[count++];
        *input = encoder_input_random(rng, encoder->rows_per_input);
        input->placeholder_offset = offset;
        for (int64_t row = encoder->spliced_rows.first; row < range_end(encoder->spliced_rows); row++)
            client->embedded[offset++] = encoder_output(input->ids, input->rows, row);
        offset += GAP * rng_integer(rng, 0, 2);
    }
    client->request.encoder_inputs = (EncoderInputs){inputs, count};
}

static EngineRequest request_for(Client *client, Tokens prompt, int64_t max_tokens)
{
    return (EngineRequest){
        .prompt = prompt,
        .max_tokens = max_tokens,
        .on_token = client_on_token,
        .on_finish = client_on_finish,
        .context = client,
    };
}

/* Most prompts begin with zeros, and so share a prefix. */
static void client_init_random(Client *client, Rng *rng, BatchLimits limits)
{
    int64_t max_len = limits.max_model_len;
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, max_len), rng_integer(rng, 1, max_len)};
    for (int64_t i = rng_integer(rng, 0, max_len); i < prompt.count; i++)
        prompt.ids[i] = (int32_t)rng_integer(rng, 0, VOCAB_SIZE - 1);
    client->request = request_for(client, prompt, rng_integer(rng, 0, max_len));
    client->request.prompt_logprobs = rng_one_in(rng, 4);
    client->stop_at = rng_integer(rng, 0, 4 * max_len);
    client->embedded = POOL_NEW(test_pool(), int32_t, max_len);
    memcpy(client->embedded, prompt.ids, (size_t)max_len * sizeof *prompt.ids);
    if (limits.encoder.mode == ENCODER_CROSS_ATTENTION)
        client_add_cross_attention_input(client, rng, max_len);
    if (limits.encoder.mode == ENCODER_SPLICED)
        client_add_spliced_inputs(client, rng, &limits.encoder);

    int64_t unreported = client->request.prompt_logprobs ? 1 : prompt.count;
    while (client->length < unreported)
        client_append(client, client->embedded[client->length]);
}

/* Makes a group of `size` requests for one random prompt, and returns their list. */
static EngineRequest *group_init_random(Client *clients, int64_t size, Rng *rng, BatchLimits limits)
{
    client_init_random(clients, rng, limits);
    for (int64_t i = size - 1; i > 0; i--) {
        clients[i] = clients[0];
        clients[i].request.context = &clients[i];
        clients[i].request.max_tokens = rng_integer(rng, 0, limits.max_model_len);
        clients[0].request.next = &clients[i].request;
    }
    return &clients[0].request;
}

static void client_check(const Client *client, int64_t max_model_len)
{
    const EngineRequest *request = &client->request;
    cr_assert_eq(client->finish_calls, 1);
    if (client->finish_reason == FINISH_ABORT)
        cr_assert(request->aborted);
    else if (client->finish_reason == FINISH_STOP)
        cr_assert_eq(client->length, client->stop_at);
    else
        cr_assert_eq(client->length, min_i64(max_model_len, request->prompt.count + request->max_tokens));
}

static BatchLimits limits_random(Rng *rng, EncoderMode mode)
{
    BatchLimits limits = {.encoder.mode = mode};
    limits.max_seqs = rng_integer(rng, 1, 9);
    limits.max_model_len = rng_integer(rng, 1, 90);
    limits.max_logits = limits.max_seqs + rng_integer(rng, 0, 5);
    limits.max_tokens = limits.max_logits + rng_integer(rng, 0, 40);
    if (mode == ENCODER_SPLICED) {
        limits.encoder.spliced_rows.first = rng_integer(rng, 0, 1);
        limits.encoder.spliced_rows.count = rng_integer(rng, 1, 20);
        limits.encoder.rows_per_input = range_end(limits.encoder.spliced_rows);
        limits.max_encoder_rows = rng_integer(rng, 1, 3) * limits.encoder.rows_per_input;
    }
    if (mode == ENCODER_CROSS_ATTENTION)
        limits.max_encoder_rows = rng_integer(rng, 1, 3) * limits.max_model_len;
    return limits;
}

/* A load balancer, and the fake model on each of its ranks. */
typedef struct {
    LoadBalancer balancer;
    uint64_t *kv_caches[MAX_RANKS];
    SchedulerOutput *in_flight[MAX_STAGES];
    SamplerOutput *outputs;
    int64_t computed_tokens[MAX_RANKS];
} FakeEngine;

static FakeEngine fake_engine_create(SchedulerConfig config, int ranks)
{
    FakeEngine engine = {
        .balancer = load_balancer_create(test_pool(), config, ranks),
        .outputs = POOL_NEW(test_pool(), SamplerOutput, ranks * config.limits.max_logits),
    };
    for (int i = 0; i < ranks; i++)
        engine.kv_caches[i] = POOL_NEW(test_pool(), uint64_t, config.kv_blocks * KV_BLOCK_SIZE);
    for (int i = 0; i < config.pipeline_stages; i++)
        engine.in_flight[i] = load_balancer_step_create(test_pool(), &engine.balancer);
    return engine;
}

static void step_complete(FakeEngine *engine, const SchedulerOutput *step)
{
    SamplerOutput *outputs = engine->outputs;
    for (int rank = 0; rank < engine->balancer.ranks; rank++) {
        model_run(&step[rank].batch, engine->kv_caches[rank], outputs);
        engine->computed_tokens[rank] += step[rank].batch.counts->tokens;
        outputs += step[rank].batch.counts->logits;
    }
    load_balancer_update_from_output(&engine->balancer, step, engine->outputs, 1.0);
}

/* Serves REQUESTS that arrive at random, and aborts a few of them. */
static EngineStats random_load_serve(int64_t seed, EncoderMode mode)
{
    Rng rng = rng_create("scheduler", seed);
    BatchLimits limits = limits_random(&rng, mode);
    int64_t min_blocks = ceil_div(kv_cache_tokens_for_length(&limits.encoder, limits.max_model_len), KV_BLOCK_SIZE);
    int64_t kv_blocks = min_blocks + rng_integer(&rng, 0, 12);
    int stages = (int)rng_integer(&rng, 1, MAX_STAGES);
    SchedulerConfig config = {.limits = limits, .kv_blocks = kv_blocks, .pipeline_stages = stages};
    FakeEngine engine = fake_engine_create(config, 1 + (int)(seed % MAX_RANKS));
    LoadBalancer *balancer = &engine.balancer;
    Client *clients = POOL_NEW(test_pool(), Client, REQUESTS);

    int64_t arrived = 0, scheduled = 0, completed = 0;
    while (arrived < REQUESTS || load_balancer_has_requests(balancer)) {
        while (arrived < REQUESTS && rng_one_in(&rng, 3)) {
            int64_t size = rng_one_in(&rng, 4) ? rng_integer(&rng, 1, min_i64(6, REQUESTS - arrived)) : 1;
            load_balancer_add(balancer, group_init_random(&clients[arrived], size, &rng, limits));
            arrived += size;
        }
        if (arrived && rng_one_in(&rng, 50))
            clients[rng_integer(&rng, 0, arrived - 1)].request.aborted = true;
        load_balancer_free_finished(balancer);
        while (scheduled - completed < stages && load_balancer_schedule(balancer, engine.in_flight[scheduled % stages]))
            scheduled++;
        cr_assert(scheduled > completed || !load_balancer_has_requests(balancer), "seed %d is stuck", (int)seed);
        if (scheduled > completed)
            step_complete(&engine, engine.in_flight[completed++ % stages]);
    }
    for (int i = 0; i < REQUESTS; i++)
        client_check(&clients[i], limits.max_model_len);
    EngineStats stats = load_balancer_stats(balancer);
    cr_assert(!stats.kv_blocks_in_use && !stats.running && !stats.waiting && stats.steps == completed);
    return stats;
}

/* The totals in `at_least` show that the loads have really exercised preemption and the prefix cache. */
static void random_loads_serve(EncoderMode mode, EngineStats at_least)
{
    int64_t preemptions = 0;
    int64_t cached_tokens = 0;
    for (int64_t seed = 0; seed < 300; seed++) {
        EngineStats stats = random_load_serve(seed, mode);
        preemptions += stats.preemptions;
        cached_tokens += stats.cached_tokens;
    }
    cr_expect(preemptions >= at_least.preemptions && cached_tokens >= at_least.cached_tokens,
              "%d preemptions, %d cached tokens", (int)preemptions, (int)cached_tokens);
}

Test(scheduler, every_request_sees_its_own_keys_and_finishes_and_no_kv_block_leaks)
{
    random_loads_serve(ENCODER_NONE, (EngineStats){.preemptions = 301, .cached_tokens = 3001});
}

Test(scheduler, every_request_cross_attends_to_its_own_encoder_input)
{
    random_loads_serve(ENCODER_CROSS_ATTENTION, (EngineStats){.preemptions = 100});
}

Test(scheduler, a_prefix_is_shared_only_where_its_spliced_inputs_are_the_same)
{
    random_loads_serve(ENCODER_SPLICED, (EngineStats){.preemptions = 100, .cached_tokens = 1000});
}

/* The prompt is `length` tokens that all have this id. */
static void client_init(Client *client, int32_t id, int64_t length, int64_t max_tokens)
{
    Tokens prompt = {POOL_NEW(test_pool(), int32_t, length), length};
    *client = (Client){.request = request_for(client, prompt, max_tokens)};
    for (int64_t i = 0; i < length; i++) {
        prompt.ids[i] = id;
        client_append(client, id);
    }
}

static void client_submit(Client *client, FakeEngine *engine, int32_t id, int64_t length, int64_t max_tokens)
{
    client_init(client, id, length, max_tokens);
    load_balancer_add(&engine->balancer, &client->request);
}

/* Returns false if there was nothing to run. */
static bool step_run(FakeEngine *engine)
{
    if (!load_balancer_schedule(&engine->balancer, engine->in_flight[0]))
        return false;
    step_complete(engine, engine->in_flight[0]);
    load_balancer_free_finished(&engine->balancer);
    return true;
}

static void steps_run_all(FakeEngine *engine)
{
    while (step_run(engine))
        continue;
    cr_assert_not(load_balancer_has_requests(&engine->balancer));
}

Test(scheduler, decodes_are_spread_over_the_pipeline_stages)
{
    enum { STAGES = 2, CLIENTS = 6, MAX_SEQS = 8, KV_BLOCKS = 16, MAX_TOKENS = 9 };
    BatchLimits limits = {.max_tokens = 64, .max_seqs = MAX_SEQS, .max_logits = MAX_SEQS, .max_model_len = 32};
    FakeEngine engine =
        fake_engine_create((SchedulerConfig){.limits = limits, .kv_blocks = KV_BLOCKS, .pipeline_stages = STAGES}, 1);
    LoadBalancer *balancer = &engine.balancer;
    Client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        client_submit(&clients[i], &engine, 0, 1, MAX_TOKENS);

    /* All prefills share one batch. */
    cr_assert(step_run(&engine));
    for (int i = 0; i < STAGES; i++) {
        cr_assert(load_balancer_schedule(balancer, engine.in_flight[i]));
        cr_expect_eq(engine.in_flight[i]->batch.counts->sequences, CLIENTS / STAGES);
    }

    /* Requests that are aborted while in flight leave once their batches have completed. */
    for (int i = 0; i < CLIENTS; i++)
        clients[i].request.aborted = true;
    load_balancer_free_finished(balancer);
    for (int i = 0; i < STAGES; i++)
        step_complete(&engine, engine.in_flight[i]);
    load_balancer_free_finished(balancer);
    cr_expect(!load_balancer_has_requests(balancer) && load_balancer_stats(balancer).kv_blocks_in_use == 0);
}

enum { LONG_PROMPT = 40 * KV_BLOCK_SIZE + 1, AMPLE_BLOCKS = 1000 };

static FakeEngine engine_of_three_ranks(int64_t max_seqs, int64_t max_model_len, int64_t kv_blocks)
{
    BatchLimits limits = {.max_tokens = 256, .max_seqs = max_seqs, .max_logits = 64, .max_model_len = max_model_len};
    return fake_engine_create((SchedulerConfig){.limits = limits, .kv_blocks = kv_blocks, .pipeline_stages = 1}, 3);
}

static int64_t rank_sequences(const FakeEngine *engine, int rank)
{
    EngineStats stats = engine->balancer.schedulers[rank].stats;
    return stats.running + stats.waiting;
}

Test(scheduler, a_request_goes_to_the_rank_that_has_its_prefix_cached)
{
    FakeEngine engine = engine_of_three_ranks(8, 64, AMPLE_BLOCKS);
    Client client;
    for (int32_t id = 0; id < 3; id++) {
        client_submit(&client, &engine, id, 33, 2);
        cr_expect_eq(rank_sequences(&engine, id), 1, "idle ranks take turns");
        steps_run_all(&engine);
    }
    for (int32_t id = 2; id >= 0; id--) {
        client_submit(&client, &engine, id, 50, 2);
        steps_run_all(&engine);
        cr_expect_eq(client.request.num_cached_tokens, 32);
    }
}

Test(scheduler, other_requests_go_to_the_rank_with_the_least_work_ahead)
{
    FakeEngine engine = engine_of_three_ranks(64, 2 * LONG_PROMPT, AMPLE_BLOCKS);
    Client clients[7];
    client_submit(&clients[0], &engine, 0, LONG_PROMPT, 2);
    for (int i = 1; i < COUNT_OF(clients); i++)
        client_submit(&clients[i], &engine, i, 5, 2);
    cr_expect(rank_sequences(&engine, 0) == 1 && rank_sequences(&engine, 1) == 3 && rank_sequences(&engine, 2) == 3);
    steps_run_all(&engine);
}

Test(scheduler, requests_that_arrive_in_turn_share_a_long_prompt_until_their_rank_is_too_far_ahead)
{
    FakeEngine engine = engine_of_three_ranks(16, 2 * LONG_PROMPT, AMPLE_BLOCKS);
    Client clients[4];
    for (int i = 0; i < COUNT_OF(clients); i++)
        client_submit(&clients[i], &engine, 1, LONG_PROMPT, 2);
    steps_run_all(&engine);
    cr_expect_eq(clients[1].request.num_cached_tokens, LONG_PROMPT - 1);
    cr_expect_eq(clients[2].request.num_cached_tokens, LONG_PROMPT - 1);
    cr_expect_eq(clients[3].request.num_cached_tokens, 0);
}

enum { GROUP_SIZE = 6, SAMPLE_TOKENS = 3 };

/* All arrive at once. Each group's prompt has its own id. */
static void groups_submit(FakeEngine *engine, const int64_t *prompt_lengths, int groups)
{
    Client *clients = POOL_NEW(test_pool(), Client, groups * GROUP_SIZE);
    for (int i = 0; i < groups * GROUP_SIZE; i++) {
        client_init(&clients[i], i / GROUP_SIZE, prompt_lengths[i / GROUP_SIZE], SAMPLE_TOKENS);
        if (i > 0)
            clients[i - 1].request.next = &clients[i].request;
    }
    load_balancer_add(&engine->balancer, &clients->request);
}

/* Each sample computes the prompt's last token, and each of its own but the last. */
static int64_t group_tokens(int64_t prompt_length, int64_t samples)
{
    return prompt_length - 1 + samples * SAMPLE_TOKENS;
}

Test(scheduler, a_group_computes_its_prompt_once_and_holds_the_full_blocks_once)
{
    for (int64_t length = 1; length <= 3 * KV_BLOCK_SIZE + 1; length++) {
        BatchLimits limits = {.max_tokens = 30, .max_seqs = 8, .max_logits = 8, .max_model_len = 64};
        FakeEngine engine =
            fake_engine_create((SchedulerConfig){.limits = limits, .kv_blocks = AMPLE_BLOCKS, .pipeline_stages = 1}, 1);
        groups_submit(&engine, &length, 1);
        while (load_balancer_stats(&engine.balancer).running < GROUP_SIZE)
            cr_assert(step_run(&engine));
        int64_t blocks = load_balancer_stats(&engine.balancer).kv_blocks_in_use;
        cr_expect_leq(blocks, (length - 1) / KV_BLOCK_SIZE + GROUP_SIZE + 1, "a prompt of %d", (int)length);
        steps_run_all(&engine);
        cr_expect_eq(engine.computed_tokens[0], group_tokens(length, GROUP_SIZE), "a prompt of %d", (int)length);
    }
}

Test(scheduler, a_partial_block_is_copied_only_under_the_same_salt)
{
    enum { SHORT_PROMPT = 9 };
    BatchLimits limits = {.max_tokens = 64, .max_seqs = 4, .max_logits = 4, .max_model_len = 32};
    FakeEngine engine =
        fake_engine_create((SchedulerConfig){.limits = limits, .kv_blocks = AMPLE_BLOCKS, .pipeline_stages = 1}, 1);
    Client clients[3];
    for (int i = 0; i < COUNT_OF(clients); i++) {
        client_init(&clients[i], 1, SHORT_PROMPT, 2);
        clients[i].request.cache_salt = i > 0;
        load_balancer_add(&engine.balancer, &clients[i].request);
    }
    steps_run_all(&engine);
    cr_expect_eq(clients[1].request.num_cached_tokens, 0);
    cr_expect_eq(clients[2].request.num_cached_tokens, SHORT_PROMPT - 1);
}

Test(scheduler, groups_stay_whole_and_are_spread_evenly_over_the_ranks)
{
    static const int64_t lengths[] = {5, LONG_PROMPT + 3, 20, 2, 32, 9};
    FakeEngine engine = engine_of_three_ranks(2 * GROUP_SIZE, 2 * LONG_PROMPT, AMPLE_BLOCKS);
    groups_submit(&engine, lengths, COUNT_OF(lengths));
    for (int rank = 0; rank < 3; rank++)
        cr_expect_eq(rank_sequences(&engine, rank), 2 * GROUP_SIZE);
    steps_run_all(&engine);
    int64_t expected = 0;
    for (int i = 0; i < COUNT_OF(lengths); i++)
        expected += group_tokens(lengths[i], GROUP_SIZE);
    cr_expect_eq(engine.computed_tokens[0] + engine.computed_tokens[1] + engine.computed_tokens[2], expected);
}

Test(scheduler, a_group_is_divided_among_ranks_that_would_be_idle)
{
    const int64_t length = 21;
    FakeEngine engine = engine_of_three_ranks(GROUP_SIZE, 64, AMPLE_BLOCKS);
    groups_submit(&engine, &length, 1);
    steps_run_all(&engine);
    for (int rank = 0; rank < 3; rank++)
        cr_expect_eq(engine.computed_tokens[rank], group_tokens(length, GROUP_SIZE / 3));
}

/* The first rank gets both long replies, and has room for only one sequence, or for only one at its full length. */
Test(scheduler, a_sequence_that_waits_or_is_preempted_moves_to_a_rank_that_has_room)
{
    enum { LONG_REPLY = 60, KV_BLOCKS = 4, MAX_DELAY = 4 };
    for (int64_t max_seqs = 1; max_seqs <= 2; max_seqs++) {
        FakeEngine engine = engine_of_three_ranks(max_seqs, KV_BLOCKS * KV_BLOCK_SIZE, KV_BLOCKS);
        Client clients[4];
        for (int i = 0; i < COUNT_OF(clients); i++)
            client_submit(&clients[i], &engine, i, 2, i % 3 == 0 ? LONG_REPLY : 1);
        cr_assert_eq(rank_sequences(&engine, 0), 2);
        steps_run_all(&engine);
        EngineStats stats = load_balancer_stats(&engine.balancer);
        cr_expect_eq(stats.preemptions, max_seqs - 1);
        cr_expect_leq(stats.steps, LONG_REPLY + MAX_DELAY);
    }
}
