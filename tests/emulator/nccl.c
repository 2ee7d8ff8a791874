/* Stands in for NCCL, between processes of one host, at its least forgiving: a send ends only once it has been
 * received, and a process's groups run one at a time in the order of their launch, whatever their communicators. On odd
 * GPUs a group runs as early as it may, and on even ones as late. */
#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base.h"
#include "tests/emulator/emulator.h"

enum { MOST_RANKS = 8, BOX_BYTES = 64 * KIB, MOST_MESSAGES = 256, MOST_SUMS = 32 };

typedef struct {
    atomic_bool full;
    size_t message_bytes;
    bool both_ways;
    char bytes[BOX_BYTES];
} Box;

/* In shared memory. */
typedef struct {
    atomic_int joined;
    char gpus[MOST_RANKS][64];
    Box boxes[MOST_RANKS][MOST_RANKS];
} Exchange;

typedef struct {
    Box *box;
    bool outgoing, done;
    char *data;
    size_t bytes, moved;
    int peer;
    bool both_ways; /* its group both sends to that peer and receives from it */
} Message;

/* What is left of a collective once its messages are done: the sum of `count` arrays in `parts`, or a copy of one. */
typedef struct {
    char *to, *parts;
    const char *own;
    size_t bytes;
    ncclDataType_t type;
} Finish;

typedef struct {
    ncclComm_t communicator;
    cudaStream_t stream;
    Message messages[MOST_MESSAGES];
    Finish finishes[MOST_SUMS];
    int message_count, finish_count;
} Group;

struct EmulatedCommunicator {
    ncclUniqueId id;
    Exchange *exchange;
    int size, rank;
    ncclResult_t state;
    bool finalized;
    atomic_bool failed;
    Group *unlaunched;
    const void *_Atomic user; /* the thread that is between a group's first call and its launch */
    int groups;
};

static _Thread_local Group *open_group;
static cudaEvent_t last_launch;

ncclResult_t ncclGetVersion(int *version)
{
    *version = 0;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclInvalidUsage ? "duplicate GPU detected" : "remote process exited or there was a network error";
}

const char *ncclGetLastError(ncclComm_t communicator)
{
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    static int count;
    snprintf(id->internal, sizeof id->internal, "/minx-emulated-nccl-%d-%d", getpid(), count++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank, ncclConfig_t *config)
{
    REQUIRE(config->magic == 0xcafebeef && !config->blocking, "a blocking communicator may hang for ever");
    REQUIRE(rank >= 0 && rank < size && size <= MOST_RANKS, "a rank is out of range");
    int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
    REQUIRE(file >= 0 && ftruncate(file, sizeof(Exchange)) == 0, "the id is not one of NCCL's");
    Exchange *exchange = mmap(NULL, sizeof(Exchange), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    const char *host = getenv("NCCL_HOSTID");
    snprintf(exchange->gpus[rank], sizeof exchange->gpus[rank], "%d %s", emulator_device(), host ? host : "");
    if (++exchange->joined == size)
        shm_unlink(id.internal);
    *made = malloc(sizeof **made);
    **made = (struct EmulatedCommunicator){id, exchange, size, rank, ncclInProgress};
    return ncclInProgress;
}

static bool message_advance(Message *message)
{
    Box *box = message->box;
    size_t piece = (size_t)min_i64(BOX_BYTES, (int64_t)(message->bytes - message->moved));
    if (box->full == message->outgoing)
        return false;
    REQUIRE(message->outgoing || box->message_bytes == message->bytes, "a send and its receive differ in size");
    REQUIRE(message->outgoing || box->both_ways == message->both_ways,
            "one rank groups a send with a receive, and its peer does not");
    if (!piece)
        return true;
    memcpy(message->outgoing ? box->bytes : message->data + message->moved,
           message->outgoing ? message->data + message->moved : box->bytes, piece);
    box->message_bytes = message->bytes;
    box->both_ways = message->both_ways;
    box->full = message->outgoing;
    message->moved += piece;
    return !message->outgoing && message->moved == message->bytes;
}

static void finish_run(const Finish *finish, int parts)
{
    memmove(finish->to, finish->own, finish->bytes);
    for (size_t at = 0; finish->parts && at < (size_t)parts * finish->bytes; at += finish->type) {
        void *sum = finish->to + at % finish->bytes;
        const void *term = finish->parts + at;
        if (finish->type == ncclInt64)
            *(uint64_t *)sum += *(const uint64_t *)term;
        else
            *(float *)sum += *(const float *)term;
    }
    free(finish->parts);
}

static bool group_run(void *data)
{
    Group *group = data;
    bool done = true;
    for (Message *message = group->messages; message < group->messages + group->message_count; message++) {
        bool first = !message->done;
        for (const Message *earlier = group->messages; earlier < message; earlier++)
            first &= earlier->done || earlier->box != message->box;
        message->done |= first && message_advance(message);
        done &= message->done;
    }
    for (int i = 0; done && i < group->finish_count; i++)
        finish_run(&group->finishes[i], group->communicator->size - 1);
    return done;
}

static bool group_fail(void *data)
{
    ((Group *)data)->communicator->failed = true;
    return false;
}

static ncclResult_t group_launch(Group *group)
{
    cudaStream_t stream = group->stream;
    bool unlucky = ++group->communicator->groups == 20 && group->communicator->rank == 1;
    bool fails = unlucky && emulator_has_fault("nccl");
    if (unlucky && emulator_has_fault("stall"))
        raise(SIGSTOP);
    if (last_launch)
        cudaStreamWaitEvent(stream, last_launch, 0);
    else
        cudaEventCreateWithFlags(&last_launch, 0);
    emulator_enqueue(stream, fails ? group_fail : group_run, group);
    cudaEventRecord(last_launch, stream);
    if (emulator_device() % 2)
        emulator_hurry(stream);
    return ncclSuccess;
}

static ncclResult_t communicator_progress(ncclComm_t communicator)
{
    Exchange *exchange = communicator->exchange;
    Group *group = communicator->unlaunched;
    communicator->unlaunched = NULL;
    if (group)
        return group_launch(group);
    if (exchange->joined < communicator->size)
        return ncclInProgress;
    for (int rank = 0; rank < communicator->size; rank++)
        if (rank != communicator->rank && strcmp(exchange->gpus[rank], exchange->gpus[communicator->rank]) == 0)
            return ncclInvalidUsage;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *result)
{
    REQUIRE(!communicator->user || communicator->user == &open_group, "two threads use one communicator at once");
    if (communicator->state == ncclInProgress)
        communicator->state = communicator_progress(communicator);
    communicator->user = NULL;
    *result = communicator->failed ? ncclRemoteError : communicator->state;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator)
{
    communicator->finalized = true;
    return communicator->state = ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator)
{
    REQUIRE(communicator->finalized && communicator->state == ncclSuccess,
            "destroying an unfinalised communicator blocks");
    munmap(communicator->exchange, sizeof(Exchange));
    free(communicator);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator)
{
    shm_unlink(communicator->id.internal);
    /* Groups on a stream still point to it, and then the process is about to end. */
    if (!communicator->groups)
        free(communicator);
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    REQUIRE(!open_group, "the emulator does not nest groups");
    open_group = calloc(1, sizeof *open_group);
    return ncclSuccess;
}

/* The work reaches its stream only when the communicator is next asked about. */
ncclResult_t ncclGroupEnd(void)
{
    REQUIRE(open_group && open_group->communicator, "a group is empty");
    open_group->communicator->unlaunched = open_group;
    open_group->communicator->state = ncclInProgress;
    open_group = NULL;
    return ncclInProgress;
}

static ncclResult_t message_add(const void *data, size_t bytes, int peer, bool outgoing, ncclComm_t communicator,
                                cudaStream_t stream)
{
    Group *group = open_group;
    int rank = communicator->rank;
    REQUIRE(group && communicator->state == ncclSuccess,
            "a call comes outside a group, or before the last has settled");
    REQUIRE(!group->stream || (group->stream == stream && group->communicator == communicator),
            "a group mixes streams");
    REQUIRE(peer >= 0 && peer < communicator->size && peer != rank && bytes > 0, "a message has no peer or no bytes");
    REQUIRE(group->message_count < MOST_MESSAGES && group->finish_count < MOST_SUMS, "the emulator is out of memory");
    communicator->user = &open_group;
    group->communicator = communicator;
    group->stream = stream;
    group->messages[group->message_count++] =
        (Message){&communicator->exchange->boxes[outgoing ? rank : peer][outgoing ? peer : rank],
                  outgoing,
                  false,
                  (char *)data,
                  bytes,
                  .peer = peer};
    Message *added = &group->messages[group->message_count - 1];
    for (Message *other = group->messages; other < added; other++)
        if (other->peer == peer && other->outgoing != outgoing)
            other->both_ways = added->both_ways = true;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream)
{
    emulator_require_device(from, count * type);
    return message_add(from, count * type, peer, true, communicator, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream)
{
    emulator_require_device(to, count * type);
    return message_add(to, count * type, peer, false, communicator, stream);
}

static void overlap_check(const char *share, const char *whole, size_t bytes, ncclComm_t communicator)
{
    emulator_require_device(share, bytes);
    emulator_require_device(whole, bytes * (size_t)communicator->size);
    REQUIRE(share == whole + bytes * (size_t)communicator->rank || share + bytes <= whole ||
                share >= whole + bytes * (size_t)communicator->size,
            "a collective's buffers overlap other than in this rank's place");
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream)
{
    size_t bytes = count * type;
    overlap_check(from, to, bytes, communicator);
    for (int step = 1; step < communicator->size; step++) {
        int peer = (communicator->rank + step) % communicator->size;
        message_add(from, bytes, peer, true, communicator, stream);
        message_add((char *)to + (size_t)peer * bytes, bytes, peer, false, communicator, stream);
    }
    open_group->finishes[open_group->finish_count++] =
        (Finish){(char *)to + (size_t)communicator->rank * bytes, NULL, from, bytes, type};
    return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t communicator, cudaStream_t stream)
{
    size_t bytes = count * type;
    char *parts = malloc(bytes * (size_t)communicator->size);
    overlap_check(to, from, bytes, communicator);
    for (int step = 1; step < communicator->size; step++) {
        int peer = (communicator->rank + step) % communicator->size;
        message_add((const char *)from + (size_t)peer * bytes, bytes, peer, true, communicator, stream);
        message_add(parts + (size_t)(step - 1) * bytes, bytes, peer, false, communicator, stream);
    }
    open_group->finishes[open_group->finish_count++] =
        (Finish){to, parts, (const char *)from + (size_t)communicator->rank * bytes, bytes, type};
    return ncclSuccess;
}
