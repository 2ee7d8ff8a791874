/* A link joins the devices of a few ranks, which then move data among themselves on a stream of the link's own, without
 * the host. Transfers block their stream until the peers have started theirs, so the order in which the ranks start
 * them, over all links, must be one that would not deadlock if they ran one at a time. If one rank starts a
 * send to a peer together with a receive from it, so must the peer. */
#pragma once

#include "core/error.h"
#include "core/tensor.h"

enum { MAX_COMMUNICATORS = 4 };

/* Kernels run on the compute stream. The transfer stream belongs to the thread that talks to other ranks. */
typedef enum {
    STREAM_COMPUTE,
    STREAM_TRANSFER,
    STREAM_FIRST_COMMUNICATOR,
    STREAM_COUNT = STREAM_FIRST_COMMUNICATOR + MAX_COMMUNICATORS,
} Stream;

typedef struct {
    Stream stream;
    int64_t position;
} Event;

typedef enum {
    TRANSFER_SEND,
    TRANSFER_RECEIVE,
    TRANSFER_ALL_GATHER,     /* every member's `values`, one after another, into `whole` */
    TRANSFER_REDUCE_SCATTER, /* the members' sum of this member's equal share of `whole`, into `values` */
    TRANSFER_ALL_REDUCE_SUM, /* of `values`, in place. Floats add in the link's own order */
    TRANSFER_ALL_REDUCE_MAX,
} TransferKind;

/* Of dense tensors. */
typedef struct {
    TransferKind kind;
    int peer;
    Tensor values, whole;
} Transfer;

/* One member makes it, and all open the link with it. */
typedef struct {
    char bytes[128];
} CommunicatorId;

typedef struct {
    CommunicatorId id;
    int size, rank;
} CommunicatorConfig;

typedef struct Communicator Communicator;

struct Communicator {
    /* Runs the transfers together once `ready` is reached, and gives the event of their end. Transfers that no kernel
     * is to overlap go `in_line` on the compute stream, which spares two waits between streams. The first transfer to a
     * peer blocks the host until that peer has started its own. */
    Event (*start)(Communicator *link, Event ready, const Transfer *transfers, int64_t count, bool in_line);
    /* Holds later work on the compute stream back until the event. It does not block the host. */
    void (*wait)(Communicator *link, Event done);
    /* Why the link has failed, or NULL. Any thread may ask, and then abort it before ending the job. */
    const char *(*async_error)(Communicator *link);
    void (*abort)(Communicator *link);
    /* Collective, once all transfers are done. It blocks, as opening does, and has no deadline of its own. */
    void (*close)(Communicator *link);
};
