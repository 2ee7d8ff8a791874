/* The inside of an exchange, as the progress thread sees it. Code outside this folder needs only transport.h. */
#pragma once

#include <mpi.h>

#include "parallel/transport/transport.h"

typedef struct {
    int rank; /* the peer, in MPI_COMM_WORLD */
    bool is_send;
    char *data;
    int bytes;
    char *host; /* what MPI is given: the data itself, or its copy in the staging buffer */
    MPI_Request request;
} ExchangeMessage;

/* Exchanges are recycled with their buffers, so that a step like the last one allocates nothing. */
struct Exchange {
    Transport *transport;
    const int *members; /* the transport's */
    Exchange *next;     /* in whichever of the transport's lists it is in */
    int64_t serial;     /* goes up each time that it is done */
    Channel channel;
    Backend *backend; /* NULL for host memory */
    Event ready;      /* the compute stream has produced what is to be sent */
    double posted_at;

    /* Through MPI. */
    ExchangeMessage *messages;
    int64_t count, capacity;
    int64_t finished; /* the messages before this index are done */
    char *staging;    /* host memory through which a GPU's data passes */
    int64_t bytes, staging_capacity;

    /* Through NCCL. */
    Communicator *communicator;
    Transfer *transfers;
    int64_t transfer_count, transfer_capacity;
    bool is_watch; /* it moves nothing, and is done once it is `launched` */
    bool launched; /* NCCL has returned, and `done` is set */
    Event done;
};

/* Hands the messages to MPI, by way of host memory if they lie in a device's. */
void exchange_post(Exchange *exchange);

/* Returns whether all messages are done. If so, the received data is in its place. */
bool exchange_test(Exchange *exchange);

void exchange_free(Exchange *exchange);
