/* Communicators through NCCL. They are blocking, since non-blocking ones start a thread for every group of calls.
 * The transport's thread watches each call, and ends the job if one hangs. */
#include <stdlib.h>

#include "kernels/cuda/cuda.h"

#ifdef MINX_WITHOUT_NCCL

bool nccl_load(Backend *backend, Error *error)
{
    return FAIL_INPUT(error, "this MINX was built without NCCL; build it where nccl.h is installed");
}

#else

#include <nccl.h>
#include <pthread.h>
#include <stdio.h>

#define NCCL_FUNCTIONS(X) \
    X(GetVersion)         \
    X(GetErrorString)     \
    X(GetLastError)       \
    X(GetUniqueId)        \
    X(CommInitRankConfig) \
    X(CommGetAsyncError)  \
    X(CommDestroy) X(CommAbort) X(GroupStart) X(GroupEnd) X(Send) X(Recv) X(AllGather) X(AllReduce) X(ReduceScatter)

struct Nccl {
#define FUNCTION_MEMBER(name) __typeof__(nccl##name) *(name);
    NCCL_FUNCTIONS(FUNCTION_MEMBER)
};

typedef struct {
    Communicator interface;
    Gpu *gpu;
    Stream stream;
    ncclComm_t handle;
    pthread_mutex_t mutex; /* NCCL lets one thread at a time use a communicator, even to ask about errors */
} NcclCommunicator;

_Static_assert(sizeof(ncclUniqueId) == sizeof(CommunicatorId), "a CommunicatorId holds one of NCCL's ids");

static const char *result_text(const Nccl *nccl, ncclResult_t result)
{
    const char *detail = nccl->GetLastError(NULL);
    return detail && detail[0] ? detail : nccl->GetErrorString(result);
}

static ncclDataType_t summed_type(DType dtype)
{
    ASSERT(dtype == DTYPE_I64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16);
    if (dtype == DTYPE_I64)
        return ncclInt64;
    return dtype == DTYPE_F32 ? ncclFloat32 : ncclBfloat16;
}

static ncclResult_t transfer_add(const NcclCommunicator *communicator, const Transfer *transfer, cudaStream_t stream)
{
    const Nccl *nccl = communicator->gpu->nccl;
    ncclComm_t handle = communicator->handle;
    Tensor values = transfer->values;
    size_t bytes = (size_t)tensor_bytes(values);
    size_t count = (size_t)tensor_numel(values);
    switch (transfer->kind) {
    case TRANSFER_SEND:
        return nccl->Send(values.data, bytes, ncclUint8, transfer->peer, handle, stream);
    case TRANSFER_RECEIVE:
        return nccl->Recv(values.data, bytes, ncclUint8, transfer->peer, handle, stream);
    case TRANSFER_ALL_GATHER:
        return nccl->AllGather(values.data, transfer->whole.data, bytes, ncclUint8, handle, stream);
    case TRANSFER_REDUCE_SCATTER:
        return nccl->ReduceScatter(transfer->whole.data, values.data, count, summed_type(values.dtype), ncclSum, handle,
                                   stream);
    default:
        return nccl->AllReduce(values.data, values.data, count, summed_type(values.dtype),
                               transfer->kind == TRANSFER_ALL_REDUCE_MAX ? ncclMax : ncclSum, handle, stream);
    }
}

static Event communicator_start(Communicator *interface, Event ready, const Transfer *transfers, int64_t count,
                                bool on_compute_stream)
{
    NcclCommunicator *communicator = (NcclCommunicator *)interface;
    const Nccl *nccl = communicator->gpu->nccl;
    Stream stream = on_compute_stream ? STREAM_COMPUTE : communicator->stream;
    gpu_stream_wait(communicator->gpu, stream, ready);
    pthread_mutex_lock(&communicator->mutex);
    ncclResult_t result = nccl->GroupStart();
    for (int64_t i = 0; i < count && result == ncclSuccess; i++)
        result = transfer_add(communicator, &transfers[i], communicator->gpu->streams[stream]);
    if (result == ncclSuccess)
        result = nccl->GroupEnd();
    if (result != ncclSuccess)
        gpu_fail("starting a transfer with NCCL", result_text(nccl, result));
    pthread_mutex_unlock(&communicator->mutex);
    return communicator->gpu->interface.event_record(&communicator->gpu->interface, stream);
}

static void communicator_wait(Communicator *interface, Event done)
{
    gpu_stream_wait(((NcclCommunicator *)interface)->gpu, STREAM_COMPUTE, done);
}

/* While a transfer is being started, it is that thread which sees the errors. */
static const char *communicator_async_error(Communicator *interface)
{
    NcclCommunicator *communicator = (NcclCommunicator *)interface;
    ncclResult_t result = ncclSuccess;
    if (pthread_mutex_trylock(&communicator->mutex) != 0)
        return NULL;
    communicator->gpu->nccl->CommGetAsyncError(communicator->handle, &result);
    pthread_mutex_unlock(&communicator->mutex);
    return result == ncclSuccess ? NULL : result_text(communicator->gpu->nccl, result);
}

/* It does not wait for the mutex, since it is what frees a thread that hangs inside NCCL. */
static void communicator_abort(Communicator *interface)
{
    NcclCommunicator *communicator = (NcclCommunicator *)interface;
    communicator->gpu->nccl->CommAbort(communicator->handle);
}

/* All work is done, so a failure to close loses nothing. */
static void communicator_close(Communicator *interface)
{
    NcclCommunicator *communicator = (NcclCommunicator *)interface;
    communicator->gpu->nccl->CommDestroy(communicator->handle);
    communicator->gpu->communicator_stream_used[communicator->stream - STREAM_FIRST_COMMUNICATOR] = false;
    free(communicator);
}

static bool communicator_id_create(Backend *backend, CommunicatorId *communicator_id, Error *error)
{
    const Nccl *nccl = gpu_of(backend)->nccl;
    ncclUniqueId id = {{0}};
    ncclResult_t result = nccl->GetUniqueId(&id);
    memcpy(communicator_id, &id, sizeof id);
    return result == ncclSuccess ||
           FAIL_RUN(error, "NCCL does not start: %s; --collectives mpi does without it", result_text(nccl, result));
}

static Stream stream_acquire(Gpu *gpu)
{
    int slot = 0;
    while (slot < MAX_COMMUNICATORS && gpu->communicator_stream_used[slot])
        slot++;
    ASSERT(slot < MAX_COMMUNICATORS);
    gpu->communicator_stream_used[slot] = true;
    return (Stream)(STREAM_FIRST_COMMUNICATOR + slot);
}

static Communicator *communicator_open(Backend *backend, const CommunicatorConfig *settings)
{
    Gpu *gpu = gpu_of(backend);
    NcclCommunicator *communicator = malloc(sizeof *communicator);
    ASSERT(communicator);
    *communicator = (NcclCommunicator){
        .interface = {.start = communicator_start,
                      .wait = communicator_wait,
                      .async_error = communicator_async_error,
                      .abort = communicator_abort,
                      .close = communicator_close},
        .gpu = gpu,
        .stream = stream_acquire(gpu),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    config.blocking = 1;
    memcpy(&id, &settings->id, sizeof id);
    ncclResult_t result =
        gpu->nccl->CommInitRankConfig(&communicator->handle, settings->size, id, settings->rank, &config);
    if (result == ncclSuccess)
        return &communicator->interface;
    char cause[1024];
    snprintf(cause, sizeof cause, "%s; NCCL_DEBUG=WARN may say why, and --collectives mpi does without it",
             result_text(gpu->nccl, result));
    gpu_fail("joining the others through NCCL", cause);
}

bool nccl_load(Backend *backend, Error *error)
{
#define FUNCTION_SYMBOL(name) "nccl" #name,
    static const char *const symbols[] = {NCCL_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    Gpu *gpu = gpu_of(backend);
    Nccl table;
    int version = 0;
    if (!library_load(gpu->folders, "libnccl.so.2", symbols, &table, error))
        return false;
    table.GetVersion(&version);
    gpu_record_library(gpu, "NCCL", version / 10000, version / 100 % 100, version % 100);
    gpu->nccl = malloc(sizeof table);
    ASSERT(gpu->nccl);
    *gpu->nccl = table;
    backend->communicator_id_create = communicator_id_create;
    backend->communicator_open = communicator_open;
    return true;
}

#endif
