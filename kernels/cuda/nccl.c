/* Links through NCCL. Communicators are blocking, since the others start a thread for every group of calls. The
 * transport's thread watches each call, and ends the job if one hangs. */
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
    ncclComm_t communicator;
    pthread_mutex_t mutex; /* NCCL lets one thread at a time use a communicator, even to ask about errors */
} NcclLink;

_Static_assert(sizeof(ncclUniqueId) == sizeof(CommunicatorId), "a key holds one of NCCL's ids");

static const char *result_text(const Nccl *nccl, ncclResult_t result)
{
    const char *detail = nccl->GetLastError(NULL);
    return detail && detail[0] ? detail : nccl->GetErrorString(result);
}

static ncclDataType_t summed_type(DType dtype)
{
    ASSERT(dtype == DTYPE_I64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16);
    return dtype == DTYPE_I64 ? ncclInt64 : dtype == DTYPE_F32 ? ncclFloat32 : ncclBfloat16;
}

static ncclResult_t transfer_add(const NcclLink *link, const Transfer *transfer, cudaStream_t stream)
{
    const Nccl *nccl = link->gpu->nccl;
    ncclComm_t communicator = link->communicator;
    Tensor values = transfer->values;
    size_t bytes = (size_t)tensor_bytes(values);
    size_t count = (size_t)tensor_numel(values);
    switch (transfer->kind) {
    case TRANSFER_SEND:
        return nccl->Send(values.data, bytes, ncclUint8, transfer->peer, communicator, stream);
    case TRANSFER_RECEIVE:
        return nccl->Recv(values.data, bytes, ncclUint8, transfer->peer, communicator, stream);
    case TRANSFER_ALL_GATHER:
        return nccl->AllGather(values.data, transfer->whole.data, bytes, ncclUint8, communicator, stream);
    case TRANSFER_REDUCE_SCATTER:
        return nccl->ReduceScatter(transfer->whole.data, values.data, count, summed_type(values.dtype), ncclSum,
                                   communicator, stream);
    default:
        return nccl->AllReduce(values.data, values.data, count, summed_type(values.dtype),
                               transfer->kind == TRANSFER_ALL_REDUCE_MAX ? ncclMax : ncclSum, communicator, stream);
    }
}

static Event link_start(Communicator *interface, Event ready, const Transfer *transfers, int64_t count, bool in_line)
{
    NcclLink *link = (NcclLink *)interface;
    const Nccl *nccl = link->gpu->nccl;
    Stream stream = in_line ? STREAM_COMPUTE : link->stream;
    gpu_await(link->gpu, stream, ready);
    pthread_mutex_lock(&link->mutex);
    ncclResult_t result = nccl->GroupStart();
    for (int64_t i = 0; i < count && result == ncclSuccess; i++)
        result = transfer_add(link, &transfers[i], link->gpu->streams[stream]);
    if (result == ncclSuccess)
        result = nccl->GroupEnd();
    if (result != ncclSuccess)
        gpu_fail("starting a transfer with NCCL", result_text(nccl, result));
    pthread_mutex_unlock(&link->mutex);
    return link->gpu->interface.event_record(&link->gpu->interface, stream);
}

static void link_join(Communicator *interface, Event done)
{
    gpu_await(((NcclLink *)interface)->gpu, STREAM_COMPUTE, done);
}

/* While a transfer is being started, it is that thread which sees the errors. */
static const char *link_fault(Communicator *interface)
{
    NcclLink *link = (NcclLink *)interface;
    ncclResult_t result = ncclSuccess;
    if (pthread_mutex_trylock(&link->mutex) != 0)
        return NULL;
    link->gpu->nccl->CommGetAsyncError(link->communicator, &result);
    pthread_mutex_unlock(&link->mutex);
    return result == ncclSuccess ? NULL : result_text(link->gpu->nccl, result);
}

/* It does not wait for the mutex, since it is what frees a thread that hangs inside NCCL. */
static void link_abort(Communicator *interface)
{
    NcclLink *link = (NcclLink *)interface;
    link->gpu->nccl->CommAbort(link->communicator);
}

/* All work is done, so a failure to close loses nothing. */
static void link_close(Communicator *interface)
{
    NcclLink *link = (NcclLink *)interface;
    link->gpu->nccl->CommDestroy(link->communicator);
    link->gpu->link_taken[link->stream - STREAM_FIRST_COMMUNICATOR] = false;
    free(link);
}

static bool link_key(Backend *backend, CommunicatorId *key, Error *error)
{
    const Nccl *nccl = gpu_of(backend)->nccl;
    ncclUniqueId id = {{0}};
    ncclResult_t result = nccl->GetUniqueId(&id);
    memcpy(key, &id, sizeof id);
    return result == ncclSuccess ||
           FAIL_RUN(error, "NCCL does not start: %s; --collectives mpi does without it", result_text(nccl, result));
}

static Stream stream_take(Gpu *gpu)
{
    int slot = 0;
    while (gpu->link_taken[slot])
        ASSERT(++slot < MAX_COMMUNICATORS);
    gpu->link_taken[slot] = true;
    return (Stream)(STREAM_FIRST_COMMUNICATOR + slot);
}

static Communicator *link_open(Backend *backend, const CommunicatorConfig *seat)
{
    Gpu *gpu = gpu_of(backend);
    NcclLink *link = malloc(sizeof *link);
    ASSERT(link);
    *link = (NcclLink){
        .interface = {.start = link_start,
                      .wait = link_join,
                      .async_error = link_fault,
                      .abort = link_abort,
                      .close = link_close},
        .gpu = gpu,
        .stream = stream_take(gpu),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    config.blocking = 1;
    memcpy(&id, &seat->id, sizeof id);
    ncclResult_t result = gpu->nccl->CommInitRankConfig(&link->communicator, seat->size, id, seat->rank, &config);
    if (result == ncclSuccess)
        return &link->interface;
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
    gpu_note_library(gpu, "NCCL", version / 10000, version / 100 % 100, version % 100);
    gpu->nccl = malloc(sizeof table);
    ASSERT(gpu->nccl);
    *gpu->nccl = table;
    backend->communicator_id_create = link_key;
    backend->communicator_open = link_open;
    return true;
}

#endif
