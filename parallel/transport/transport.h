/* Messages between ranks. Open MPI makes no progress while a rank computes, so one thread makes every MPI call, and
 * sleeps when there is nothing to do. Through MPI every collective is built from one operation, a group of sends and
 * receives, because MINX must fix the order of float sums itself. Where devices have a link, the group goes over that
 * and may hold the link's own collectives, and the thread only watches it. */
#pragma once

#include "kernels/backend.h"

typedef struct Transport Transport;
typedef struct Exchange Exchange;

/* Between two ranks, messages on one channel match in the order in which they were started. */
typedef enum {
    CHANNEL_HOST,
    CHANNEL_TENSOR,
    CHANNEL_CONTEXT,
    CHANNEL_WEIGHTS,
    CHANNEL_GRADIENTS,
    CHANNEL_PIPELINE,
    CHANNEL_TIED_WEIGHTS,
    CHANNEL_TOTALS,
    CHANNEL_NCCL_SETUP,
} Channel;

/* An exchange under way. A zeroed ticket stands for one that is done. */
typedef struct {
    Exchange *exchange;
    int64_t serial;
    Communicator *communicator; /* if set, the exchange ends with `done` */
    Event done;
} ExchangeHandle;

/* The MPI that MINX was built with. */
const char *transport_library(void);

/* Starts MPI. Collective, and so is closing. */
Transport *transport_open(int *rank, int *size);
void transport_close(Transport *transport);

/* From now on ranks are counted among those of the job that `stay`, or with NULL among all again. */
void transport_set_members(Transport *transport, const bool *stay, int *rank, int *size);

/* Waits until every exchange that was started is done. */
void transport_drain(Transport *transport);

/* A wait that lasts longer than this ends every rank, with a message that names the stalled one. */
void transport_set_timeout(Transport *transport, const char *program, double seconds);

/* It is called on the transport's thread just before this rank ends the job, and may take a second. */
void transport_set_abort_hook(Transport *transport, void (*farewell)(void));

/* Where ranks outnumber their cores, one that waits soon stops polling, since another needs the core. */
void transport_set_oversubscribed(Transport *transport, bool crowded);

/* Begins a group of messages in `backend`'s memory, or with NULL in the host's. Without a transport, or while tracing,
 * it gives NULL, on which the other calls do nothing. */
Exchange *exchange_begin(Transport *transport, Backend *backend, Channel channel);

/* In the host's memory a receive may have room for more than is sent. */
void exchange_send(Exchange *exchange, int rank, const void *data, int64_t bytes);
void exchange_receive(Exchange *exchange, int rank, void *data, int64_t bytes);

/* In place of messages. All transfers of an exchange take the same link. */
void exchange_add_transfer(Exchange *exchange, Communicator *link, Transfer transfer);

/* The messages go once the compute stream has done what it has been given so far. */
MUST_CHECK ExchangeHandle exchange_start(Exchange *exchange);

/* Later work may read what was received and overwrite what was sent. Over a link only the compute stream waits. */
void exchange_wait(ExchangeHandle *ticket);

/* Starts and waits. */
void exchange_run(Exchange *exchange);

/* Around a collective call into a link's library that blocks, which is then held to the deadline like any exchange. */
Exchange *transport_watch_begin(Transport *transport);
void transport_watch_end(Exchange *watch);
