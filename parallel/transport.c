#include "parallel/transport.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/log.h"
#include "parallel/roll_call.h"

#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)

enum { MOST_MESSAGE_BYTES = 1 << 30 }; /* MPI counts in int */

typedef struct {
    int rank;
    bool outgoing;
    char *data;
    int bytes;
    char *host; /* the data itself, or its place in the staging buffer */
    MPI_Request request;
} Message;

/* Exchanges are recycled with their buffers, so that a step like the last one allocates nothing. */
struct Exchange {
    Transport *transport;
    Exchange *next;
    int64_t serial; /* goes up when it is done */
    Channel channel;
    Backend *backend;
    Event ready;
    Message *messages;
    int64_t count, capacity, finished;
    char *staging;
    int64_t bytes, staging_capacity;
};

struct Transport {
    pthread_t thread;
    int rank, size;

    pthread_mutex_t mutex; /* guards everything below */
    pthread_cond_t work;
    pthread_cond_t done;
    const char *program;
    double deadline;
    Exchange *queued, **queue_end, *spare;
    const Exchange *awaited;
    double awaited_since, deferring_until;
    bool closing;
};

static bool exchange_is_staged(const Exchange *exchange)
{
    return exchange->backend && !exchange->backend->host_memory;
}

static void exchange_stage(Exchange *exchange)
{
    if (exchange->bytes > exchange->staging_capacity) {
        free(exchange->staging);
        exchange->staging = malloc((size_t)exchange->bytes);
        exchange->staging_capacity = exchange->bytes;
        ASSERT(exchange->staging);
    }
    char *host = exchange->staging;
    for (Message *message = exchange->messages; message < exchange->messages + exchange->count; message++) {
        message->host = host;
        host += message->bytes;
        if (message->outgoing)
            exchange->backend->download(exchange->backend, STREAM_TRANSFER, message->host, message->data,
                                        message->bytes);
    }
    backend_finish(exchange->backend, STREAM_TRANSFER);
}

static void exchange_unstage(const Exchange *exchange)
{
    for (const Message *message = exchange->messages; message < exchange->messages + exchange->count; message++)
        if (!message->outgoing)
            exchange->backend->upload(exchange->backend, STREAM_TRANSFER, message->data, message->host, message->bytes);
    backend_finish(exchange->backend, STREAM_TRANSFER);
}

static void exchange_post(Exchange *exchange)
{
    if (exchange_is_staged(exchange))
        exchange_stage(exchange);
    int tag = (int)exchange->channel;
    for (Message *message = exchange->messages; message < exchange->messages + exchange->count; message++) {
        if (message->outgoing)
            MPI_Isend(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
        else
            MPI_Irecv(message->host, message->bytes, MPI_BYTE, message->rank, tag, MPI_COMM_WORLD, &message->request);
    }
}

static bool exchange_test(Exchange *exchange)
{
    for (; exchange->finished < exchange->count; exchange->finished++) {
        int finished = 0;
        MPI_Test(&exchange->messages[exchange->finished].request, &finished, MPI_STATUS_IGNORE);
        if (!finished)
            return false;
    }
    if (exchange_is_staged(exchange))
        exchange_unstage(exchange);
    return true;
}

/* The functions that take the transport are called with its mutex held, and let go of it around slow calls. */

static bool queue_post(Transport *transport, Exchange **posted)
{
    Exchange *exchange = transport->queued;
    if (!exchange || (exchange->backend && !exchange->backend->reached(exchange->backend, exchange->ready)))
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
        pthread_mutex_unlock(&transport->mutex);
        bool finished = exchange_test(exchange);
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
        if (transport->awaited == exchange) {
            transport->awaited = NULL;
            pthread_cond_signal(&transport->done);
        }
    }
    return any;
}

static void stall_report(const Transport *transport, RollCall call)
{
    static const char *const topics[] = {"a result",    "partial sums",         "weights",         "gradients",
                                         "activations", "activation gradients", "shared gradients"};
    char cause[64] = "every rank is waiting, so the network may have failed";
    if (call.silent_count == 1)
        snprintf(cause, sizeof cause, "rank %d seems to have stalled", call.first_silent);
    else if (call.silent_count > 1)
        snprintf(cause, sizeof cause, "rank %d and %d more seem to have stalled", call.first_silent,
                 call.silent_count - 1);
    const Exchange *exchange = transport->awaited;
    fprintf(stderr,
            "%s: %s: rank %d waited %g s to exchange %s with rank %d; if the job is only slow, raise --timeout\n",
            transport->program, cause, transport->rank, transport->deadline, topics[exchange->channel],
            exchange->messages[exchange->finished].rank);
    MPI_Abort(MPI_COMM_WORLD, ERROR_FAILED);
}

/* Once another rank is looking into a stall, this one gives it time to report and end the job. */
static void stall_check(Transport *transport, double waited)
{
    enum { GRACE_SECONDS = 20 };
    bool deferring = roll_call_answer() < transport->size;
    if (!deferring && waited > transport->deadline && clock_seconds() > transport->deferring_until) {
        RollCall call = roll_call_hold(transport->rank, transport->size);
        if (!call.outranked)
            stall_report(transport, call);
        deferring = true;
    }
    if (deferring)
        transport->deferring_until = clock_seconds() + GRACE_SECONDS;
}

/* Polls hard while the rank is blocked on a fresh wait. Otherwise the core is better spent on compute. */
static void transport_pause(Transport *transport, double quiet_seconds)
{
    double waited = transport->awaited ? clock_seconds() - transport->awaited_since : 0.0;
    if (transport->awaited && waited < 0.02) {
        pthread_mutex_unlock(&transport->mutex);
        sched_yield();
        pthread_mutex_lock(&transport->mutex);
        return;
    }
    if (transport->awaited)
        stall_check(transport, waited);
    double pause = quiet_seconds < 1e-3 ? 1e-4 : quiet_seconds < 1.0 ? 5e-4 : 5e-3;
    double wake = clock_seconds() + pause;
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
            transport_pause(transport, clock_seconds() - last_progress);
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
        .program = "minx",
        .deadline = 600.0,
        .queue_end = &transport->queued,
    };
    ASSERT(pthread_create(&transport->thread, NULL, transport_serve, transport) == 0);
    pthread_mutex_lock(&transport->mutex);
    while (!transport->size)
        pthread_cond_wait(&transport->done, &transport->mutex);
    *rank = transport->rank;
    *size = transport->size;
    pthread_mutex_unlock(&transport->mutex);
    return transport;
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
        free(exchange->messages);
        free(exchange->staging);
        free(exchange);
    }
    free(transport);
}

void transport_set_deadline(Transport *transport, const char *program, double seconds)
{
    pthread_mutex_lock(&transport->mutex);
    transport->program = program;
    transport->deadline = seconds;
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
    exchange->next = NULL;
    exchange->channel = channel;
    exchange->backend = backend;
    exchange->count = exchange->finished = exchange->bytes = 0;
    return exchange;
}

static void exchange_add(Exchange *exchange, int rank, bool outgoing, char *data, int64_t bytes)
{
    for (int64_t offset = 0; exchange && offset < bytes; offset += MOST_MESSAGE_BYTES) {
        if (exchange->count == exchange->capacity) {
            exchange->capacity = max_i64(8, 2 * exchange->capacity);
            exchange->messages = reallocarray(exchange->messages, (size_t)exchange->capacity, sizeof(Message));
            ASSERT(exchange->messages);
        }
        int piece = (int)min_i64(MOST_MESSAGE_BYTES, bytes - offset);
        exchange->messages[exchange->count++] =
            (Message){rank, outgoing, data + offset, piece, data + offset, MPI_REQUEST_NULL};
        exchange->bytes += piece;
    }
}

void exchange_send(Exchange *exchange, int rank, const void *data, int64_t bytes)
{
    exchange_add(exchange, rank, true, (char *)data, bytes);
}

void exchange_receive(Exchange *exchange, int rank, void *data, int64_t bytes)
{
    exchange_add(exchange, rank, false, data, bytes);
}

Ticket exchange_start(Exchange *exchange)
{
    if (!exchange)
        return (Ticket){0};
    Transport *transport = exchange->transport;
    if (exchange->backend)
        exchange->ready = exchange->backend->record(exchange->backend, STREAM_COMPUTE);
    pthread_mutex_lock(&transport->mutex);
    Ticket ticket = {0};
    if (exchange->count) {
        ticket = (Ticket){exchange, exchange->serial};
        *transport->queue_end = exchange;
        transport->queue_end = &exchange->next;
    } else {
        exchange->next = transport->spare;
        transport->spare = exchange;
    }
    pthread_mutex_unlock(&transport->mutex);
    if (ticket.exchange)
        pthread_cond_signal(&transport->work);
    return ticket;
}

void ticket_wait(Ticket *ticket)
{
    if (!ticket->exchange)
        return;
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
    *ticket = (Ticket){0};
}

void exchange_run(Exchange *exchange)
{
    Ticket ticket = exchange_start(exchange);
    ticket_wait(&ticket);
}
