/* Links through NCCL. Communicators are non-blocking, so that no call can hang beyond the reach of a deadline. */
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
#include <sched.h>

#include "core/log.h"

#define NCCL_FUNCTIONS(X) \
    X(GetVersion)         \
    X(GetErrorString)     \
    X(GetLastError)       \
    X(GetUniqueId)        \
    X(CommInitRankConfig) \
    X(CommGetAsyncError)  \
    X(CommFinalize) X(CommDestroy) X(CommAbort) X(GroupStart) X(GroupEnd) X(Send) X(Recv) X(AllGather) X(ReduceScatter)

struct Nccl {
#define FUNCTION_MEMBER(name) __typeof__(nccl##name) *(name);
    NCCL_FUNCTIONS(FUNCTION_MEMBER)
};

typedef struct {
    Link interface;
    Gpu *gpu;
    Stream stream;
    ncclComm_t communicator;
    double deadline;
    pthread_mutex_t mutex; /* NCCL lets one thread at a time use a communicator, even to ask about errors */
} NcclLink;

_Static_assert(sizeof(ncclUniqueId) == sizeof(LinkKey), "a key holds one of NCCL's ids");

static const char *result_text(const Nccl *nccl, ncclResult_t result)
{
    const char *detail = nccl->GetLastError(NULL);
    return detail && detail[0] && result != ncclInProgress ? detail : nccl->GetErrorString(result);
}

/* Waits for the host's share of a call to end, which gives ncclInProgress if the deadline comes first. */
static ncclResult_t call_settle(const NcclLink *link, ncclResult_t result, double deadline)
{
    const Nccl *nccl = link->gpu->nccl;
    for (double start = clock_seconds(); result == ncclInProgress && clock_seconds() - start < deadline;
         sched_yield()) {
        ncclResult_t asked = nccl->CommGetAsyncError(link->communicator, &result);
        result = asked == ncclSuccess ? result : asked;
    }
    return result;
}

static ncclResult_t transfer_add(const NcclLink *link, const Transfer *transfer)
{
    const Nccl *nccl = link->gpu->nccl;
    cudaStream_t stream = link->gpu->streams[link->stream];
    Tensor values = transfer->values;
    size_t bytes = (size_t)tensor_bytes(values);
    if (transfer->kind == TRANSFER_SEND)
        return nccl->Send(values.data, bytes, ncclUint8, transfer->peer, link->communicator, stream);
    if (transfer->kind == TRANSFER_RECEIVE)
        return nccl->Recv(values.data, bytes, ncclUint8, transfer->peer, link->communicator, stream);
    if (transfer->kind == TRANSFER_GATHER)
        return nccl->AllGather(values.data, transfer->whole.data, bytes, ncclUint8, link->communicator, stream);
    ASSERT(values.dtype == DTYPE_I64 || values.dtype == DTYPE_F32);
    return nccl->ReduceScatter(transfer->whole.data, values.data, (size_t)tensor_count(values),
                               values.dtype == DTYPE_I64 ? ncclInt64 : ncclFloat32, ncclSum, link->communicator,
                               stream);
}

/* The transport watches this call, and ends the job if it stalls. */
static Event link_start(Link *interface, Event ready, const Transfer *transfers, int64_t count)
{
    NcclLink *link = (NcclLink *)interface;
    const Nccl *nccl = link->gpu->nccl;
    gpu_await(link->gpu, link->stream, ready);
    pthread_mutex_lock(&link->mutex);
    ncclResult_t result = nccl->GroupStart();
    for (int64_t i = 0; i < count && (result == ncclSuccess || result == ncclInProgress); i++)
        result = transfer_add(link, &transfers[i]);
    /* Only once the group has settled is its work on the stream. */
    if (result == ncclSuccess || result == ncclInProgress)
        result = call_settle(link, nccl->GroupEnd(), INFINITY);
    if (result != ncclSuccess)
        gpu_fail("starting a transfer with NCCL", result_text(nccl, result));
    pthread_mutex_unlock(&link->mutex);
    return link->gpu->interface.record(&link->gpu->interface, link->stream);
}

static void link_join(Link *interface, Event done)
{
    gpu_await(((NcclLink *)interface)->gpu, STREAM_COMPUTE, done);
}

/* While a transfer is being started, it is that thread which sees the errors. */
static const char *link_fault(Link *interface)
{
    NcclLink *link = (NcclLink *)interface;
    ncclResult_t result = ncclSuccess;
    if (pthread_mutex_trylock(&link->mutex) != 0)
        return NULL;
    link->gpu->nccl->CommGetAsyncError(link->communicator, &result);
    pthread_mutex_unlock(&link->mutex);
    return result == ncclSuccess || result == ncclInProgress ? NULL : result_text(link->gpu->nccl, result);
}

/* The mutex stays taken, since nothing may use the communicator again. */
static void link_abort(Link *interface)
{
    NcclLink *link = (NcclLink *)interface;
    if (link->communicator && pthread_mutex_trylock(&link->mutex) == 0)
        link->gpu->nccl->CommAbort(link->communicator);
}

/* All work is done, so a link that does not close in good order is merely aborted. */
static void link_close(Link *interface)
{
    NcclLink *link = (NcclLink *)interface;
    const Nccl *nccl = link->gpu->nccl;
    if (call_settle(link, nccl->CommFinalize(link->communicator), link->deadline) == ncclSuccess)
        nccl->CommDestroy(link->communicator);
    else
        link_abort(interface);
    link->gpu->link_taken[link->stream - STREAM_FIRST_LINK] = false;
    free(link);
}

static bool link_key(Backend *backend, LinkKey *key, Error *error)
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
        ASSERT(++slot < MOST_LINKS);
    gpu->link_taken[slot] = true;
    return (Stream)(STREAM_FIRST_LINK + slot);
}

static bool link_open(Backend *backend, const LinkSeat *seat, Link **opened, Error *error)
{
    Gpu *gpu = gpu_of(backend);
    NcclLink *link = malloc(sizeof *link);
    ASSERT(link);
    *link = (NcclLink){{link_start, link_join, link_fault, link_abort, link_close},
                       gpu,
                       stream_take(gpu),
                       .deadline = seat->deadline,
                       .mutex = PTHREAD_MUTEX_INITIALIZER};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    config.blocking = 0;
    memcpy(&id, &seat->key, sizeof id);
    ncclResult_t result = gpu->nccl->CommInitRankConfig(&link->communicator, seat->size, id, seat->index, &config);
    result = call_settle(link, result, seat->deadline);
    if (result == ncclSuccess) {
        *opened = &link->interface;
        return true;
    }
    error_set(error, ERROR_FAILED,
              "NCCL cannot join %d GPUs: %s; NCCL_DEBUG=WARN may say why, and --collectives mpi does "
              "without it",
              seat->size, result == ncclInProgress ? "it timed out" : result_text(gpu->nccl, result));
    link_abort(&link->interface);
    free(link);
    return false;
}

bool nccl_load(Backend *backend, Error *error)
{
#define FUNCTION_SYMBOL(name) "nccl" #name,
    static const char *const symbols[] = {NCCL_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    Gpu *gpu = gpu_of(backend);
    Nccl table;
    int version = 0;
    /* Makes the GPU start several communicators' work in the host's order, as NCCL's manual asks of programs that use
     * them side by side. */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", false);
    if (!library_load(gpu->folders, "libnccl.so.2", symbols, &table, error))
        return false;
    table.GetVersion(&version);
    gpu_note_library(gpu, "NCCL", version / 10000, version / 100 % 100, version % 100);
    gpu->nccl = malloc(sizeof table);
    ASSERT(gpu->nccl);
    *gpu->nccl = table;
    backend->link_key = link_key;
    backend->link_open = link_open;
    return true;
}

#endif
