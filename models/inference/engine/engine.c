#include "models/inference/engine/engine.h"

#include <math.h>
#include <pthread.h>
#include <time.h>

#include "core/math/portable_math.h"

/* All that other threads touch. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t news;
    EngineRequest *arrivals, **arrivals_end;
    bool stopping;
    EngineStats statistics;
} Mailbox;

/* A position whose logits or state the pass gives, and its row among those. */
typedef struct {
    const Sequence *sequence;
    int64_t position, row;
} ResultRow;

struct Engine {
    const World *world;
    EngineConfig limits;
    ModelRunner runner;
    /* A ring, with a place for each stage of the pipeline. The other ranks use only the first one's order. */
    SchedulerOutput *dispatches;

    /* On rank 0. */
    Scheduler scheduler;
    Mailbox mailbox;
    ExchangeHandle *sent; /* for each dispatch */
    int64_t issued, returned;
    TokenSampler *sampler;
    float *states;
    ResultRow *rows;
    SamplerOutput *samples;
    int threads; /* that read states */
};

static int stage_count(const Engine *engine)
{
    return engine->runner.pass.placement->mesh.pipeline.size;
}

static bool leader_open(Pool *pool, Engine *engine, BatchLimits room, Error *error)
{
    const Pass *pass = &engine->runner.pass;
    const Model *model = pass->placement->model;
    ASSERT(axis_is_last(pass->placement->mesh.pipeline));
    engine->scheduler =
        scheduler_create(pool, room, engine->limits.kv_cache_tokens / KV_BLOCK_SIZE, stage_count(engine));
    engine->scheduler.priority.interactive_share = engine->limits.interactive_share;
    engine->mailbox = (Mailbox){.mutex = PTHREAD_MUTEX_INITIALIZER,
                                .news = PTHREAD_COND_INITIALIZER,
                                .arrivals_end = &engine->mailbox.arrivals,
                                .statistics = engine->scheduler.stats};
    engine->sent = POOL_NEW(pool, ExchangeHandle, stage_count(engine));
    int64_t states = batch_limits_max_counts(room).hidden_states;
    engine->states = POOL_NEW(pool, float, states * model->hidden_size);
    engine->rows = POOL_NEW(pool, ResultRow, room.max_logits + states);
    engine->samples = POOL_NEW(pool, SamplerOutput, room.max_logits + states);
    engine->threads = backend_is_gpu(pass->backend) ? (int)max_i64(1, engine->world->threads) : pass->backend->threads;
    return token_sampler_open(pool, pass->backend, model, room.max_logits, &engine->sampler, error);
}

bool engine_open(Pool *pool, RunnerPlan plan, EngineConfig limits, Engine **opened, Error *error)
{
    const World *world = plan.site.world;
    Engine *engine = *opened = POOL_NEW(pool, Engine, 1);
    if (!model_runner_open(pool, plan, &engine->runner, error))
        return false;
    engine->world = world;
    engine->limits = limits;
    int count = world->rank == 0 ? stage_count(engine) : 1;
    engine->dispatches = POOL_NEW(pool, SchedulerOutput, count);
    for (int i = 0; i < count; i++)
        engine->dispatches[i] = scheduler_output_create(pool, plan.room);
    return world_all_ok(world, world->rank != 0 || leader_open(pool, engine, plan.room, error), error);
}

EngineConfig engine_limits(const Engine *engine)
{
    return engine->limits;
}

static void piece_receive(const Engine *engine, OrderPiece piece)
{
    if (!piece.bytes)
        return;
    Exchange *exchange = exchange_begin(engine->world->transport, NULL, CHANNEL_HOST);
    exchange_receive(exchange, 0, piece.start, piece.bytes);
    exchange_run(exchange);
}

/* Further copies of the model have no work, and an order without rows only shows that rank 0 is alive. */
static void follower_run(Engine *engine)
{
    const ScheduledBatch *order = &engine->dispatches->batch;
    const Pass *pass = &engine->runner.pass;
    do {
        for (int i = 0; i < ORDER_PIECES; i++)
            piece_receive(engine, order_piece(order, i ? *order->counts : batch_limits_max_counts(order->limits), i));
        if (order->counts->tokens && pass->placement->mesh.data.index == 0)
            model_runner_execute(&engine->runner, order, NULL);
        backend_synchronize(pass->backend, STREAM_COMPUTE);
    } while (!order->counts->is_last);
}

static ExchangeHandle order_send(const Engine *engine, const ScheduledBatch *order)
{
    Exchange *exchange = exchange_begin(engine->world->transport, NULL, CHANNEL_HOST);
    for (int rank = 1; rank < engine->world->size; rank++) {
        for (int i = 0; i < ORDER_PIECES; i++) {
            OrderPiece piece = order_piece(order, *order->counts, i);
            if (piece.bytes)
                exchange_send(exchange, rank, piece.start, piece.bytes);
        }
    }
    return exchange_start(exchange);
}

static void row_query(TokenSampler *sampler, const Sequence *sequence, int64_t position)
{
    EngineRequest *request = sequence->request;
    SamplerInput query = {.logprobs = request->logprobs, .top_logprobs = request->top_logprobs};
    if (sequence_samples_at(sequence, position)) {
        query.params = &request->sampling;
        query.history = (Tokens){sequence->tokens.ids, position + 1};
        query.prompt_length = request->prompt.count;
        query.is_last_token = position + 2 == sequence->max_length;
        query.has_bitmask = request->fill_token_bitmask && !sequence->finished &&
                            request->fill_token_bitmask(request, token_sampler_next_bitmask(sampler));
    } else {
        query.token = sequence->tokens.ids[position + 1];
    }
    token_sampler_add(sampler, query);
}

/* In place, from the end. */
static void states_widen(float *states, int64_t count)
{
    for (uint16_t bits; count--; states[count] = bf16_to_float(bits))
        memcpy(&bits, (const char *)states + count * (int64_t)sizeof bits, sizeof bits);
}

/* Runs the order, and gives the count of its results. The queries are put together while the device works. */
static int64_t results_fetch(Engine *engine, const SchedulerOutput *dispatch)
{
    Backend *backend = engine->runner.pass.backend;
    token_sampler_begin(engine->sampler, model_runner_execute(&engine->runner, &dispatch->batch, NULL));
    int64_t count = 0;
    int64_t rows[PRIORITY_CLASS_COUNT] = {0};
    for (const ScheduledChunk *share = dispatch->chunks; share < dispatch->chunks + dispatch->batch.counts->sequences;
         share++) {
        PriorityClass kind = sequence_priority(share->sequence);
        for (int64_t position = share->outputs.first; position < range_end(share->outputs); position++) {
            engine->rows[count++] = (ResultRow){share->sequence, position, rows[kind]++};
            if (kind == PRIORITY_INTERACTIVE)
                row_query(engine->sampler, share->sequence, position);
        }
    }
    token_sampler_end(engine->sampler);

    Tensor states = model_runner_hidden_states(&engine->runner);
    if (states.rows)
        backend_download(backend, engine->states, states);
    backend_synchronize(backend, STREAM_COMPUTE);
    if (states.dtype == DTYPE_BF16)
        states_widen(engine->states, tensor_numel(states));
    return count;
}

static SamplerOutput row_sample(const Engine *engine, ResultRow result)
{
    Helm *helm = result.sequence->request->helm;
    if (!helm)
        return token_sampler_result(engine->sampler, result.row);
    const float *state = engine->states + result.row * model_runner_hidden_states(&engine->runner).columns;
    return (SamplerOutput){{helm->read(helm, result.position, state) ? 0 : NO_TOKEN, NAN}};
}

static void dispatch_finish(Engine *engine, const SchedulerOutput *dispatch)
{
    double began = clock_seconds();
    int64_t count = results_fetch(engine, dispatch);
#pragma omp parallel for schedule(dynamic) num_threads(engine->threads) if (dispatch->batch.counts->hidden_states > 1)
    for (int64_t i = 0; i < count; i++)
        engine->samples[i] = row_sample(engine, engine->rows[i]);
    scheduler_update_from_output(&engine->scheduler, dispatch, engine->samples, clock_seconds() - began);
}

/* How long rank 0 may say nothing, before the others take it to have stalled. */
static double silence_limit(const Engine *engine)
{
    return engine->world->timeout > 0.0 ? engine->world->timeout / 4.0 : 1.0;
}

/* With the mutex held. False once `wake` has come. */
static bool mailbox_await(Mailbox *mailbox, double wake)
{
    return pthread_cond_clockwait(&mailbox->news, &mailbox->mutex, CLOCK_MONOTONIC,
                                  &(struct timespec){(time_t)wake, (long)((wake - floor(wake)) * 1e9)}) == 0;
}

static bool mailbox_has_plain(const Mailbox *mailbox)
{
    const EngineRequest *request = mailbox->arrivals;
    while (request && request->helm)
        request = request->next;
    return request != NULL;
}

/* Takes in the requests that have come. With no work it first sleeps, until `wake` at most. False once all is over. */
static bool mailbox_collect(Engine *engine, double wake)
{
    Mailbox *mailbox = &engine->mailbox;
    double pause = priority_pause_seconds(&engine->scheduler.priority);
    double resume = clock_seconds() + pause;
    pthread_mutex_lock(&mailbox->mutex);
    if (!engine->scheduler.oldest && !mailbox->arrivals && !mailbox->stopping)
        mailbox_await(mailbox, wake);
    while (pause > 0.0 && !mailbox_has_plain(mailbox) && mailbox_await(mailbox, resume))
        continue;
    for (; mailbox->arrivals; mailbox->arrivals = mailbox->arrivals->next)
        scheduler_add(&engine->scheduler, mailbox->arrivals);
    mailbox->arrivals_end = &mailbox->arrivals;
    bool goes_on = !mailbox->stopping || engine->scheduler.oldest;
    pthread_mutex_unlock(&mailbox->mutex);
    return goes_on;
}

static void statistics_publish(Engine *engine)
{
    pthread_mutex_lock(&engine->mailbox.mutex);
    engine->mailbox.statistics = engine->scheduler.stats;
    for (const EngineRequest *request = engine->mailbox.arrivals; request; request = request->next)
        engine->mailbox.statistics.waiting++;
    pthread_mutex_unlock(&engine->mailbox.mutex);
}

/* Orders go out ahead, so that the earlier stages work on the next ones while this, the last, finishes the oldest. */
static void leader_advance(Engine *engine)
{
    int stages = stage_count(engine);
    scheduler_free_finished(&engine->scheduler);
    for (; engine->issued - engine->returned < stages; engine->issued++) {
        int64_t at = engine->issued % stages;
        if (!scheduler_schedule(&engine->scheduler, &engine->dispatches[at]))
            break;
        engine->sent[at] = order_send(engine, &engine->dispatches[at].batch);
    }
    statistics_publish(engine);
    if (engine->returned == engine->issued)
        return;
    int64_t oldest = engine->returned++ % stages;
    dispatch_finish(engine, &engine->dispatches[oldest]);
    exchange_wait(&engine->sent[oldest]);
    scheduler_free_finished(&engine->scheduler);
    statistics_publish(engine);
}

static void leader_run(Engine *engine)
{
    const ScheduledBatch *empty = &engine->dispatches->batch;
    double last_word = clock_seconds();
    for (bool goes_on = true; goes_on;) {
        int64_t issued = engine->issued;
        goes_on = mailbox_collect(engine, last_word + silence_limit(engine));
        leader_advance(engine);
        bool beats = !goes_on || (!engine->scheduler.oldest && clock_seconds() >= last_word + silence_limit(engine));
        if (beats) {
            *empty->counts = (BatchCounts){.is_last = !goes_on};
            engine->sent[0] = order_send(engine, empty);
            exchange_wait(&engine->sent[0]);
        }
        last_word = beats || engine->issued > issued ? clock_seconds() : last_word;
    }
}

void engine_run(Engine *engine)
{
    if (engine->world->rank == 0)
        leader_run(engine);
    else
        follower_run(engine);
}

void engine_submit(Engine *engine, EngineRequest *request)
{
    Mailbox *mailbox = &engine->mailbox;
    request->next = NULL;
    pthread_mutex_lock(&mailbox->mutex);
    ASSERT(!mailbox->stopping);
    *mailbox->arrivals_end = request;
    mailbox->arrivals_end = &request->next;
    mailbox->statistics.waiting++;
    pthread_cond_signal(&mailbox->news);
    pthread_mutex_unlock(&mailbox->mutex);
}

void engine_shutdown(Engine *engine)
{
    pthread_mutex_lock(&engine->mailbox.mutex);
    engine->mailbox.stopping = true;
    pthread_cond_signal(&engine->mailbox.news);
    pthread_mutex_unlock(&engine->mailbox.mutex);
}

EngineStats engine_stats(Engine *engine)
{
    pthread_mutex_lock(&engine->mailbox.mutex);
    EngineStats statistics = engine->mailbox.statistics;
    pthread_mutex_unlock(&engine->mailbox.mutex);
    return statistics;
}

/* An engine that has a request does not sleep, so it needs no waking. */
void engine_abort(Engine *engine, EngineRequest *request)
{
    request->aborted = true;
}
