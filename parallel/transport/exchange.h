/* One group of messages, as the transport's thread sees it. Other code needs only transport.h. */
#pragma once

#include <mpi.h>

#include "parallel/transport/transport.h"

typedef struct {
    int rank;
    bool outgoing;
    char *data;
    int bytes;
    char *host; /* the data itself, or its place in the staging buffer */
    MPI_Request request;
} ExchangeMessage;

/* Exchanges are recycled with their buffers, so that a step like the last one allocates nothing. */
struct Exchange {
    Transport *transport;
    const int *members; /* the transport's */
    Exchange *next;
    int64_t serial; /* goes up when it is done */
    Channel channel;
    Backend *backend;
    Event ready;
    ExchangeMessage *messages;
    int64_t count, capacity, finished;
    char *staging;
    int64_t bytes, staging_capacity;

    Communicator *communicator;
    Transfer *transfers;
    int64_t transfer_count, transfer_capacity;
    bool is_watch; /* it has nothing to move, and ends once it is `launched` */
    bool launched; /* on the link, which has given `done` */
    Event done;
    double posted_at;
};

/* Hands the messages to MPI, by way of the host's memory if they lie in a device's. */
void exchange_post(Exchange *exchange);

/* Whether all have gone and come. If so, what came is in its place. */
bool exchange_test(Exchange *exchange);

void exchange_free(Exchange *exchange);
