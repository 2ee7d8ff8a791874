#include "parallel/transport/transport.h"

#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/log.h"
#include "parallel/transport/exchange.h"
#include "parallel/transport/watchdog.h"

#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)

static const char *const topics[] = {"a result",         "partial sums",        "attention heads",
                                     "weights",          "gradients",           "activations",
                                     "shared gradients", "the gradient's norm", "NCCL's handshakes"};

struct Transport {
    pthread_t thread;
    int rank, size;
    void (*_Atomic farewell)(void);
    int *members; /* the job's rank for each of those that callers count */

    pthread_mutex_t mutex; /* guards everything below */
    pthread_cond_t work;
    pthread_cond_t done;
    const char *program;
    double deadline;
    bool crowded;
    Exchange *queued, **queue_end, *spare;
    int64_t unfinished, unfinished_watched;
    const Exchange *awaited;
    double awaited_since, deferring_until, polled_at;
    bool closing;
};

/* Whether it is some library that moves the data, and the thread has only to watch. */
static bool exchange_is_watched(const Exchange *exchange)
{
    return exchange->communicator || exchange->is_watch;
}

/* A link that has failed may never let its stream go on, so it is aborted first. That can hang too. */
static void job_abort(const Exchange *exchange)
{
    enum { ABORT_SECONDS = 10 };
    alarm(ABORT_SECONDS);
    if (exchange->transport->farewell)
        exchange->transport->farewell();
    if (exchange->communicator)
        exchange->communicator->abort(exchange->communicator);
    MPI_Abort(MPI_COMM_WORLD, ERROR_FAILED);
}

static bool link_test(const Exchange *exchange, bool launched)
{
    if (launched && exchange->backend->event_reached(exchange->backend, exchange->done))
        return true;
    const char *fault = exchange->communicator->async_error(exchange->communicator);
    if (fault) {
        fprintf(stderr, "%s: rank %d cannot exchange %s: %s\n", exchange->transport->program, exchange->transport->rank,
                topics[exchange->channel], fault);
        job_abort(exchange);
    }
    return false;
}

/* The functions that take the transport are called with its mutex held, and let go of it around slow calls. */

static bool queue_post(Transport *transport, Exchange **posted)
{
    Exchange *exchange = transport->queued;
    if (!exchange || (exchange->backend && !exchange->backend->event_reached(exchange->backend, exchange->ready)))
        return false;
    transport->queued = exchange->next;
    if (!transport->queued)
        transport->queue_end = &transport->queued;
    pthread_mutex_unlock(&transport->mutex);
    exchange_post(exchange);
    pthread_mutex_lock(&transport->mutex);
    exchange->next = *posted;
    *posted = exchange;
    return true;
}

static bool posted_retire(Transport *transport, Exchange **posted)
{
    bool any = false;
    for (Exchange **link = posted; *link;) {
        Exchange *exchange = *link;
        bool launched = exchange->launched;
        pthread_mutex_unlock(&transport->mutex);
        bool finished = exchange->is_watch       ? launched
                        : exchange->communicator ? link_test(exchange, launched)
                                                 : exchange_test(exchange);
        pthread_mutex_lock(&transport->mutex);
        if (!finished) {
            link = &exchange->next;
            continue;
        }
        *link = exchange->next;
        exchange->next = transport->spare;
        transport->spare = exchange;
        exchange->serial++;
        any = true;
        transport->unfinished--;
        transport->unfinished_watched -= exchange_is_watched(exchange);
        if (transport->awaited == exchange || !transport->unfinished)
            pthread_cond_signal(&transport->done);
        if (transport->awaited == exchange)
            transport->awaited = NULL;
    }
    return any;
}

static void stall_report(const Transport *transport, const Exchange *exchange, WatchdogReport call)
{
    char cause[64] = "every rank is waiting, so the network may have failed";
    if (call.silent_count == 1)
        snprintf(cause, sizeof cause, "rank %d seems to have stalled", call.first_silent);
    else if (call.silent_count > 1)
        snprintf(cause, sizeof cause, "rank %d and %d more seem to have stalled", call.first_silent,
                 call.silent_count - 1);
    char peer[32] = "";
    if (!exchange_is_watched(exchange))
        snprintf(peer, sizeof peer, " with rank %d", exchange->messages[exchange->finished].rank);
    fprintf(stderr, "%s: %s: rank %d waited %g s to exchange %s%s; if the job is only slow, raise --timeout\n",
            transport->program, cause, transport->rank, transport->deadline, topics[exchange->channel], peer);
    job_abort(exchange);
}

/* Once another rank is looking into a stall, this one gives it time to report and end the job. */
static void stall_check(Transport *transport, const Exchange *exchange, double waited)
{
    enum { GRACE_SECONDS = 20 };
    bool deferring = watchdog_answer_pings() < transport->size;
    if (!deferring && waited > transport->deadline && clock_seconds() > transport->deferring_until) {
        WatchdogReport call = watchdog_ping_all(transport->rank, transport->size);
        if (!call.lower_rank_reports)
            stall_report(transport, exchange, call);
        deferring = true;
    }
    if (deferring)
        transport->deferring_until = clock_seconds() + GRACE_SECONDS;
}

/* What the rank has been waiting for longest, or NULL. The host does not wait for a link, but its device does. */
static const Exchange *oldest_wait(const Transport *transport, const Exchange *posted, double *since)
{
    const Exchange *oldest = transport->awaited;
    *since = transport->awaited_since;
    for (; posted; posted = posted->next) {
        if (exchange_is_watched(posted) && (!oldest || posted->posted_at < *since)) {
            oldest = posted;
            *since = posted->posted_at;
        }
    }
    return oldest;
}

/* Time in which this thread did not run, as in a suspended job, is not time spent waiting for another rank. */
static void absence_discount(Transport *transport, Exchange *posted)
{
    const double longest_gap = 0.1;
    double now = clock_seconds();
    double absence = now - transport->polled_at - longest_gap;
    transport->polled_at = now;
    if (absence <= 0.0)
        return;
    transport->awaited_since = fmin(now, transport->awaited_since + absence);
    if (transport->deferring_until > now - absence)
        transport->deferring_until += absence;
    for (; posted; posted = posted->next)
        posted->posted_at = fmin(now, posted->posted_at + absence);
}

/* In a crowd, every wake-up takes a core from a rank that has work, so pauses grow with the wait. */
static double pause_seconds(const Transport *transport, double quiet_seconds)
{
    const double shortest = 1e-4, usual = 5e-4, longest = 5e-3;
    bool only_watching = transport->unfinished == transport->unfinished_watched;
    if (only_watching || quiet_seconds >= 1.0)
        return longest;
    if (quiet_seconds < 1e-3)
        return shortest;
    return transport->crowded ? fmin(fmax(quiet_seconds / 8.0, usual), longest) : usual;
}

/* Polls hard while the rank is blocked on a fresh wait. Otherwise the core is better spent on compute. */
static void transport_pause(Transport *transport, Exchange *posted, double quiet_seconds)
{
    double spin_seconds = transport->crowded ? 3e-4 : 0.02;
    if (transport->awaited && clock_seconds() - transport->awaited_since < spin_seconds) {
        pthread_mutex_unlock(&transport->mutex);
        sched_yield();
        pthread_mutex_lock(&transport->mutex);
        return;
    }
    double since = 0.0;
    absence_discount(transport, posted);
    const Exchange *oldest = oldest_wait(transport, posted, &since);
    if (oldest)
        stall_check(transport, oldest, transport->polled_at - since);

    double wake = clock_seconds() + pause_seconds(transport, quiet_seconds);
    struct timespec until = {(time_t)wake, (long)((wake - (double)(time_t)wake) * 1e9)};
    pthread_cond_clockwait(&transport->work, &transport->mutex, CLOCK_MONOTONIC, &until);
}

static void *transport_serve(void *argument)
{
    Transport *transport = argument;
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    pthread_mutex_lock(&transport->mutex);
    MPI_Comm_rank(MPI_COMM_WORLD, &transport->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &transport->size);
    pthread_cond_signal(&transport->done);

    Exchange *posted = NULL;
    double last_progress = 0.0;
    while (!transport->closing || transport->queued || posted) {
        if (!transport->queued && !posted)
            pthread_cond_wait(&transport->work, &transport->mutex);
        else if (queue_post(transport, &posted) || posted_retire(transport, &posted))
            last_progress = clock_seconds();
        else
            transport_pause(transport, posted, clock_seconds() - last_progress);
    }
    pthread_mutex_unlock(&transport->mutex);
    MPI_Finalize();
    return NULL;
}

const char *transport_library(void)
{
#ifdef OMPI_MAJOR_VERSION
    return "Open MPI " TEXT_OF(OMPI_MAJOR_VERSION) "." TEXT_OF(OMPI_MINOR_VERSION) "." TEXT_OF(OMPI_RELEASE_VERSION);
#else
    return "MPI " TEXT_OF(MPI_VERSION) "." TEXT_OF(MPI_SUBVERSION);
#endif
}

Transport *transport_open(int *rank, int *size)
{
    Transport *transport = malloc(sizeof *transport);
    ASSERT(transport);
    *transport = (Transport){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
        .done = PTHREAD_COND_INITIALIZER,
        .queue_end = &transport->queued,
    };
    ASSERT(pthread_create(&transport->thread, NULL, transport_serve, transport) == 0);
    pthread_mutex_lock(&transport->mutex);
    while (!transport->size)
        pthread_cond_wait(&transport->done, &transport->mutex);
    pthread_mutex_unlock(&transport->mutex);
    transport->members = calloc((size_t)transport->size, sizeof *transport->members);
    ASSERT(transport->members);
    transport_set_members(transport, NULL, rank, size);
    return transport;
}

void transport_set_members(Transport *transport, const bool *stay, int *rank, int *size)
{
    *size = 0;
    for (int member = 0; member < transport->size; member++) {
        if (member == transport->rank)
            *rank = *size;
        if (!stay || stay[member])
            transport->members[(*size)++] = member;
    }
}

void transport_drain(Transport *transport)
{
    pthread_mutex_lock(&transport->mutex);
    while (transport->unfinished)
        pthread_cond_wait(&transport->done, &transport->mutex);
    pthread_mutex_unlock(&transport->mutex);
}

void transport_close(Transport *transport)
{
    pthread_mutex_lock(&transport->mutex);
    transport->closing = true;
    pthread_cond_signal(&transport->work);
    pthread_mutex_unlock(&transport->mutex);
    pthread_join(transport->thread, NULL);
    while (transport->spare) {
        Exchange *exchange = transport->spare;
        transport->spare = exchange->next;
        exchange_free(exchange);
    }
    free(transport->members);
    free(transport);
}

void transport_set_timeout(Transport *transport, const char *program, double seconds)
{
    pthread_mutex_lock(&transport->mutex);
    transport->program = program;
    transport->deadline = seconds;
    pthread_mutex_unlock(&transport->mutex);
}

void transport_set_abort_hook(Transport *transport, void (*farewell)(void))
{
    transport->farewell = farewell;
}

void transport_set_oversubscribed(Transport *transport, bool crowded)
{
    pthread_mutex_lock(&transport->mutex);
    transport->crowded = crowded;
    pthread_mutex_unlock(&transport->mutex);
}

Exchange *exchange_begin(Transport *transport, Backend *backend, Channel channel)
{
    if (!transport || (backend && backend->tracing))
        return NULL;
    pthread_mutex_lock(&transport->mutex);
    Exchange *exchange = transport->spare ? transport->spare : calloc(1, sizeof *exchange);
    ASSERT(exchange);
    transport->spare = exchange->next;
    pthread_mutex_unlock(&transport->mutex);

    exchange->transport = transport;
    exchange->members = transport->members;
    exchange->next = NULL;
    exchange->channel = channel;
    exchange->backend = backend;
    exchange->communicator = NULL;
    exchange->is_watch = exchange->launched = false;
    exchange->count = exchange->finished = exchange->bytes = exchange->transfer_count = 0;
    return exchange;
}

static void exchange_note_launch(Exchange *exchange, Event done)
{
    pthread_mutex_t *mutex = &exchange->transport->mutex;
    pthread_mutex_lock(mutex);
    exchange->done = done;
    exchange->launched = true;
    pthread_mutex_unlock(mutex);
}

/* Hands it to the thread, or recycles it if it is empty. */
static ExchangeHandle exchange_queue(Exchange *exchange)
{
    Transport *transport = exchange->transport;
    bool empty = !exchange->count && !exchange_is_watched(exchange);
    if (exchange->backend && !empty)
        exchange->ready = exchange->backend->event_record(exchange->backend, STREAM_COMPUTE);

    pthread_mutex_lock(&transport->mutex);
    ExchangeHandle ticket = {empty ? NULL : exchange, exchange->serial};
    /* A thread that has something to watch looks again soon enough, and waking it would slow down every launch. */
    bool wakes = exchange->count || !transport->unfinished;
    if (empty) {
        exchange->next = transport->spare;
        transport->spare = exchange;
    } else {
        *transport->queue_end = exchange;
        transport->queue_end = &exchange->next;
        transport->unfinished++;
        transport->unfinished_watched += exchange_is_watched(exchange);
    }
    pthread_mutex_unlock(&transport->mutex);
    if (wakes && !empty)
        pthread_cond_signal(&transport->work);
    return ticket;
}

/* The exchange is queued first, since starting it on a link may block, and that needs watching too. */
static ExchangeHandle exchange_launch(Exchange *exchange, bool in_line)
{
    if (!exchange)
        return (ExchangeHandle){0};
    Communicator *link = exchange->communicator;
    ExchangeHandle ticket = exchange_queue(exchange);
    if (!link)
        return ticket;
    Event done = link->start(link, exchange->ready, exchange->transfers, exchange->transfer_count, in_line);
    exchange_note_launch(exchange, done);
    return (ExchangeHandle){.communicator = link, .done = done};
}

ExchangeHandle exchange_start(Exchange *exchange)
{
    return exchange_launch(exchange, false);
}

Exchange *transport_watch_begin(Transport *transport)
{
    Exchange *watch = exchange_begin(transport, NULL, CHANNEL_NCCL_SETUP);
    watch->is_watch = true;
    exchange_queue(watch);
    return watch;
}

void transport_watch_end(Exchange *watch)
{
    exchange_note_launch(watch, (Event){0});
}

static void host_wait(const ExchangeHandle *ticket)
{
    Transport *transport = ticket->exchange->transport;
    pthread_mutex_lock(&transport->mutex);
    if (ticket->exchange->serial == ticket->serial) {
        transport->awaited = ticket->exchange;
        transport->awaited_since = clock_seconds();
        pthread_cond_signal(&transport->work);
    }
    while (transport->awaited)
        pthread_cond_wait(&transport->done, &transport->mutex);
    pthread_mutex_unlock(&transport->mutex);
}

void exchange_wait(ExchangeHandle *ticket)
{
    if (ticket->communicator)
        ticket->communicator->wait(ticket->communicator, ticket->done);
    else if (ticket->exchange)
        host_wait(ticket);
    *ticket = (ExchangeHandle){0};
}

void exchange_run(Exchange *exchange)
{
    ExchangeHandle ticket = exchange_launch(exchange, true);
    exchange_wait(&ticket);
}
