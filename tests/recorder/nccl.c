/* The recorder's stand-in for NCCL. Ranks never meet, so it is the emulator that finds deadlocks and messages that
 * do not match. */
#include "tests/recorder/recorder.h"

#ifndef RECORDER_WITHOUT_HEADERS

#include <nccl.h>
#include <stdlib.h>

struct ncclComm {
    int number, size, rank;
};

static int communicators;
static _Thread_local int group_depth;

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return "a peer, a type or a buffer is out of range";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    *uniqueId = (ncclUniqueId){{0}};
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config)
{
    if (rank < 0 || rank >= nranks)
        return ncclInvalidArgument;
    *comm = malloc(sizeof **comm);
    if (!*comm)
        return ncclSystemError;
    **comm = (struct ncclComm){communicators++, nranks, rank};
    /* It blocks unless it is told not to. */
    recorder_note("communicator", ", \"ranks\": %d, \"blocking\": %d", nranks, !config || config->blocking != 0);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    return *asyncError = ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return ncclCommDestroy(comm);
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (!group_depth)
        return ncclInvalidUsage;
    if (!--group_depth)
        recorder_note("group", "%s", "");
    return ncclSuccess;
}

static const struct {
    const char *name;
    size_t bytes;
} types[ncclNumTypes] = {
    [ncclInt8] = {"int8", 1},     [ncclUint8] = {"uint8", 1},  [ncclInt32] = {"int32", 4},   [ncclInt64] = {"int64", 8},
    [ncclUint64] = {"uint64", 8}, [ncclFloat32] = {"fp32", 4}, [ncclBfloat16] = {"bf16", 2},
};

typedef struct {
    const char *kind;
    const void *from, *to;
    size_t from_count, to_count;
    ncclDataType_t type;
    int peer; /* 0 in a collective */
} Operation;

static bool buffer_is_on_device(const void *start, size_t bytes)
{
    return !bytes || recorder_memory_kind(start, bytes) == MEMORY_DEVICE;
}

/* A call outside any group is a group of its own. */
static ncclResult_t operation_note(ncclComm_t comm, Operation call)
{
    size_t size = (unsigned)call.type < ncclNumTypes ? types[call.type].bytes : 0;
    if (!size || call.peer < 0 || call.peer >= comm->size || !buffer_is_on_device(call.from, call.from_count * size) ||
        !buffer_is_on_device(call.to, call.to_count * size))
        return ncclInvalidArgument;
    ncclGroupStart();
    recorder_enqueue("nccl", ", \"kind\": \"%s\", \"type\": \"%s\", \"bytes\": %zu, \"communicator\": %d, \"peer\": %d",
                     call.kind, types[call.type].name,
                     size * (call.from_count > call.to_count ? call.from_count : call.to_count), comm->number,
                     call.peer);
    return ncclGroupEnd();
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return operation_note(
        comm, (Operation){.kind = "send", .from = sendbuff, .from_count = count, .type = datatype, .peer = peer});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return operation_note(
        comm, (Operation){.kind = "receive", .to = recvbuff, .to_count = count, .type = datatype, .peer = peer});
}

static ncclResult_t collective_note(ncclComm_t comm, const char *kind, const void *from, size_t from_count, void *to,
                                    size_t to_count, ncclDataType_t type)
{
    return operation_note(
        comm, (Operation){
                  .kind = kind, .from = from, .to = to, .from_count = from_count, .to_count = to_count, .type = type});
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream)
{
    return collective_note(comm, "all_reduce", sendbuff, count, recvbuff, count, datatype);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return collective_note(comm, "all_gather", sendbuff, sendcount, recvbuff, sendcount * (size_t)comm->size, datatype);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return collective_note(comm, "reduce_scatter", sendbuff, recvcount * (size_t)comm->size, recvbuff, recvcount,
                           datatype);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    return collective_note(comm, "broadcast", sendbuff, root == comm->rank ? count : 0, recvbuff, count, datatype);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    return collective_note(comm, "reduce", sendbuff, count, recvbuff, root == comm->rank ? count : 0, datatype);
}

#endif
