#include "models/inference/engine.h"

#include <math.h>
#include <omp.h>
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

/* A row of logits, or a state, and what it is for. */
typedef struct {
    const Sequence *sequence;
    int64_t position;
    const float *values;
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
    float *logits; /* unless the back end's own can be read */
    float *states;
    ResultRow *rows;
    Sample *samples;
    Drawer **drawers; /* for each thread */
    int threads;
};

static int stage_count(const Engine *engine)
{
    return engine->runner.pass.place->mesh.pipeline.size;
}

static void leader_open(Pool *pool, Engine *engine, OrderRoom room)
{
    const Pass *pass = &engine->runner.pass;
    const Model *model = pass->place->model;
    ASSERT(axis_is_last(pass->place->mesh.pipeline));
    engine->scheduler = scheduler_create(pool, room, engine->limits.cache_tokens / PAGE_ROWS, stage_count(engine));
    engine->scheduler.turns.share = engine->limits.plain_share;
    engine->mailbox = (Mailbox){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                .arrivals_end = &engine->mailbox.arrivals, .statistics = engine->scheduler.statistics};
    engine->sent = POOL_NEW(pool, Ticket, stage_count(engine));
    engine->logits = pass->backend->host_memory ? NULL : POOL_NEW(pool, float, room.logit_rows * model->vocabulary);
    int64_t states = order_most_counts(room).state_rows;
    engine->states = POOL_NEW(pool, float, states * model->steered_width);
    engine->rows = POOL_NEW(pool, ResultRow, room.logit_rows + states);
    engine->samples = POOL_NEW(pool, Sample, room.logit_rows + states);
    engine->threads = backend_is_gpu(pass->backend) ? (int)max_i64(1, engine->world->threads) : pass->backend->threads;
    engine->drawers = POOL_NEW(pool, Drawer *, engine->threads);
    for (int i = 0; i < (room.logit_rows > 1 ? engine->threads : 1); i++)
        engine->drawers[i] = drawer_create(pool, model);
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
    if (world->rank == 0)
        leader_open(pool, engine, plan.room);
    return true;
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

static Sample row_sample(Drawer *drawer, ResultRow row)
{
    const Request *request = row.sequence->request;
    if (request->helm)
        return (Sample){{request->helm->read(request->helm, row.position, row.values) ? 0 : -1, NAN}};
    Tokens history = {row.sequence->tokens.ids, row.position + 1};
    int32_t id = sequence_draws_at(row.sequence, row.position)
                     ? sampling_draw(drawer, &request->sampling, row.values, history, request->prompt.count)
                     : history.ids[history.count];
    return id >= 0 && request->wants_logprobs ? sampling_score(drawer, row.values, id, request->top_logprobs)
                                              : (Sample){{id, NAN}};
}

/* In place, from the end. */
static void states_widen(float *states, int64_t count)
{
    for (uint16_t bits; count--; states[count] = bf16_to_float(bits))
        memcpy(&bits, (const char *)states + count * (int64_t)sizeof bits, sizeof bits);
}

/* Runs the order, and gives the count of its results. */
static int64_t results_fetch(Engine *engine, const Dispatch *dispatch)
{
    Backend *backend = engine->runner.pass.backend;
    Tensor logits = runner_pass(&engine->runner, &dispatch->order, NULL);
    Tensor states = runner_states(&engine->runner);
    if (engine->logits)
        backend_download(backend, engine->logits, logits);
    if (states.rows)
        backend_download(backend, engine->states, states);
    backend_finish(backend, STREAM_COMPUTE);
    if (states.dtype == DTYPE_BF16)
        states_widen(engine->states, tensor_count(states));

    const float *next[] = {engine->logits ? engine->logits : logits.data, engine->states};
    int64_t count = 0;
    for (const Share *share = dispatch->shares; count < logits.rows + states.rows; share++) {
        Kind kind = sequence_kind(share->sequence);
        for (int64_t position = share->judged.first; position < range_end(share->judged); position++) {
            engine->rows[count++] = (ResultRow){share->sequence, position, next[kind]};
            next[kind] += kind == KIND_STEERED ? states.columns : logits.columns;
        }
    }
    return count;
}

static void dispatch_finish(Engine *engine, const Dispatch *dispatch)
{
    double began = clock_seconds();
    int64_t count = results_fetch(engine, dispatch);
#pragma omp parallel for schedule(dynamic) num_threads(engine->threads) if (count > 1)
    for (int64_t i = 0; i < count; i++)
        engine->samples[i] = row_sample(engine->drawers[omp_get_thread_num()], engine->rows[i]);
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
