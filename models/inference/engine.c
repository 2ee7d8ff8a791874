#include "models/inference/engine.h"

#include <math.h>
#include <pthread.h>
#include <time.h>

#include "core/portable_math.h"

/* All that other threads touch. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t news;
    Request *arrivals, **arrivals_end;
    bool stopping;
    EngineStatistics statistics;
} Mailbox;

/* A position whose logits or state the pass gives, and its row among those. */
typedef struct {
    const Sequence *sequence;
    int64_t position, row;
} ResultRow;

struct Engine {
    const World *world;
    EngineLimits limits;
    Runner runner;
    /* A ring, with a place for each stage of the pipeline. The other ranks use only the first one's order. */
    Dispatch *dispatches;

    /* On rank 0. */
    Scheduler scheduler;
    Mailbox mailbox;
    Ticket *sent; /* for each dispatch */
    int64_t issued, returned;
    TokenSampler *sampler;
    float *states;
    ResultRow *rows;
    Sample *samples;
    int threads; /* that read states */
};

static int stage_count(const Engine *engine)
{
    return engine->runner.pass.place->mesh.pipeline.size;
}

static bool leader_open(Pool *pool, Engine *engine, OrderRoom room, Error *error)
{
    const Pass *pass = &engine->runner.pass;
    const Model *model = pass->place->model;
    ASSERT(axis_is_last(pass->place->mesh.pipeline));
    engine->scheduler = scheduler_create(pool, room, engine->limits.cache_tokens / PAGE_ROWS, stage_count(engine));
    engine->scheduler.turns.share = engine->limits.plain_share;
    engine->mailbox = (Mailbox){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                .arrivals_end = &engine->mailbox.arrivals, .statistics = engine->scheduler.statistics};
    engine->sent = POOL_NEW(pool, Ticket, stage_count(engine));
    int64_t states = order_most_counts(room).state_rows;
    engine->states = POOL_NEW(pool, float, states * model->steered_width);
    engine->rows = POOL_NEW(pool, ResultRow, room.logit_rows + states);
    engine->samples = POOL_NEW(pool, Sample, room.logit_rows + states);
    engine->threads = backend_is_gpu(pass->backend) ? (int)max_i64(1, engine->world->threads) : pass->backend->threads;
    return token_sampler_open(pool, pass->backend, model, room.logit_rows, &engine->sampler, error);
}

bool engine_open(Pool *pool, RunnerPlan plan, EngineLimits limits, Engine **opened, Error *error)
{
    const World *world = plan.site.world;
    Engine *engine = *opened = POOL_NEW(pool, Engine, 1);
    if (!runner_open(pool, plan, &engine->runner, error))
        return false;
    engine->world = world;
    engine->limits = limits;
    int count = world->rank == 0 ? stage_count(engine) : 1;
    engine->dispatches = POOL_NEW(pool, Dispatch, count);
    for (int i = 0; i < count; i++)
        engine->dispatches[i] = dispatch_create(pool, plan.room);
    return world_agree(world, world->rank != 0 || leader_open(pool, engine, plan.room, error), error);
}

EngineLimits engine_limits(const Engine *engine)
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
    const Order *order = &engine->dispatches->order;
    const Pass *pass = &engine->runner.pass;
    do {
        for (int i = 0; i < ORDER_PIECES; i++)
            piece_receive(engine, order_piece(order, i ? *order->counts : order_most_counts(order->room), i));
        if (order->counts->rows && pass->place->mesh.data.index == 0)
            runner_pass(&engine->runner, order, NULL);
        backend_finish(pass->backend, STREAM_COMPUTE);
    } while (!order->counts->is_last);
}

static Ticket order_send(const Engine *engine, const Order *order)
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
    Request *request = sequence->request;
    SampleQuery query = {.wants_logprobs = request->wants_logprobs, .top_logprobs = request->top_logprobs};
    if (sequence_draws_at(sequence, position)) {
        query.sampling = &request->sampling;
        query.history = (Tokens){sequence->tokens.ids, position + 1};
        query.prompt_count = request->prompt.count;
        query.is_last = position + 2 == sequence->most;
        query.masked =
            request->fill_mask && !sequence->ended && request->fill_mask(request, token_sampler_mask(sampler));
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
static int64_t results_fetch(Engine *engine, const Dispatch *dispatch)
{
    Backend *backend = engine->runner.pass.backend;
    token_sampler_begin(engine->sampler, runner_pass(&engine->runner, &dispatch->order, NULL));
    int64_t count = 0;
    int64_t rows[KIND_COUNT] = {0};
    for (const Share *share = dispatch->shares; share < dispatch->shares + dispatch->order.counts->sequences; share++) {
        Kind kind = sequence_kind(share->sequence);
        for (int64_t position = share->judged.first; position < range_end(share->judged); position++) {
            engine->rows[count++] = (ResultRow){share->sequence, position, rows[kind]++};
            if (kind == KIND_PLAIN)
                row_query(engine->sampler, share->sequence, position);
        }
    }
    token_sampler_end(engine->sampler);

    Tensor states = runner_states(&engine->runner);
    if (states.rows)
        backend_download(backend, engine->states, states);
    backend_finish(backend, STREAM_COMPUTE);
    if (states.dtype == DTYPE_BF16)
        states_widen(engine->states, tensor_count(states));
    return count;
}

static Sample row_sample(const Engine *engine, ResultRow result)
{
    Helm *helm = result.sequence->request->helm;
    if (!helm)
        return token_sampler_result(engine->sampler, result.row);
    const float *state = engine->states + result.row * runner_states(&engine->runner).columns;
    return (Sample){{helm->read(helm, result.position, state) ? 0 : NO_TOKEN, NAN}};
}

static void dispatch_finish(Engine *engine, const Dispatch *dispatch)
{
    double began = clock_seconds();
    int64_t count = results_fetch(engine, dispatch);
#pragma omp parallel for schedule(dynamic) num_threads(engine->threads) if (dispatch->order.counts->state_rows > 1)
    for (int64_t i = 0; i < count; i++)
        engine->samples[i] = row_sample(engine, engine->rows[i]);
    scheduler_return(&engine->scheduler, dispatch, engine->samples, clock_seconds() - began);
}

/* How long rank 0 may say nothing, before the others take it to have stalled. */
static double silence_limit(const Engine *engine)
{
    return engine->world->deadline > 0.0 ? engine->world->deadline / 4.0 : 1.0;
}

/* With the mutex held. False once `wake` has come. */
static bool mailbox_await(Mailbox *mailbox, double wake)
{
    return pthread_cond_clockwait(&mailbox->news, &mailbox->mutex, CLOCK_MONOTONIC,
                                  &(struct timespec){(time_t)wake, (long)((wake - floor(wake)) * 1e9)}) == 0;
}

static bool mailbox_has_plain(const Mailbox *mailbox)
{
    const Request *request = mailbox->arrivals;
    while (request && request->helm)
        request = request->next;
    return request != NULL;
}

/* Takes in the requests that have come. With no work it first sleeps, until `wake` at most. False once all is over. */
static bool mailbox_collect(Engine *engine, double wake)
{
    Mailbox *mailbox = &engine->mailbox;
    double pause = turns_pause(&engine->scheduler.turns);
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
    engine->mailbox.statistics = engine->scheduler.statistics;
    for (const Request *request = engine->mailbox.arrivals; request; request = request->next)
        engine->mailbox.statistics.waiting++;
    pthread_mutex_unlock(&engine->mailbox.mutex);
}

/* Orders go out ahead, so that the earlier stages work on the next ones while this, the last, finishes the oldest. */
static void leader_advance(Engine *engine)
{
    int stages = stage_count(engine);
    scheduler_sweep(&engine->scheduler);
    for (; engine->issued - engine->returned < stages; engine->issued++) {
        int64_t at = engine->issued % stages;
        if (!scheduler_fill(&engine->scheduler, &engine->dispatches[at]))
            break;
        engine->sent[at] = order_send(engine, &engine->dispatches[at].order);
    }
    statistics_publish(engine);
    if (engine->returned == engine->issued)
        return;
    int64_t oldest = engine->returned++ % stages;
    dispatch_finish(engine, &engine->dispatches[oldest]);
    ticket_wait(&engine->sent[oldest]);
    scheduler_sweep(&engine->scheduler);
    statistics_publish(engine);
}

static void leader_run(Engine *engine)
{
    const Order *empty = &engine->dispatches->order;
    double last_word = clock_seconds();
    for (bool goes_on = true; goes_on;) {
        int64_t issued = engine->issued;
        goes_on = mailbox_collect(engine, last_word + silence_limit(engine));
        leader_advance(engine);
        bool beats = !goes_on || (!engine->scheduler.oldest && clock_seconds() >= last_word + silence_limit(engine));
        if (beats) {
            *empty->counts = (OrderCounts){.is_last = !goes_on};
            engine->sent[0] = order_send(engine, empty);
            ticket_wait(&engine->sent[0]);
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

void engine_submit(Engine *engine, Request *request)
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

void engine_stop(Engine *engine)
{
    pthread_mutex_lock(&engine->mailbox.mutex);
    engine->mailbox.stopping = true;
    pthread_cond_signal(&engine->mailbox.news);
    pthread_mutex_unlock(&engine->mailbox.mutex);
}

EngineStatistics engine_statistics(Engine *engine)
{
    pthread_mutex_lock(&engine->mailbox.mutex);
    EngineStatistics statistics = engine->mailbox.statistics;
    pthread_mutex_unlock(&engine->mailbox.mutex);
    return statistics;
}

/* An engine that has a request does not sleep, so it needs no waking. */
void engine_cancel(Engine *engine, Request *request)
{
    request->cancelled = true;
}
