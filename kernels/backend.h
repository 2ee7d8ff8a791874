/* A backend is the one interface to a device, a CPU or a GPU: its kernels, memory, streams and events. Work goes on
 * streams, and may run long after its call returns. So host memory that is given to a copy must stay untouched, and
 * results are ready only once the stream has reached a later event. */
#pragma once

#include <jansson.h>

#include "core/error.h"
#include "core/memory/arena.h"
#include "core/memory/pool.h"
#include "kernels/communicator.h"
#include "kernels/usage.h"

typedef struct Backend Backend;
typedef struct Probes Probes;

enum { MAX_THREADS = 1024 };

/* A backend has one function for each row of KERNEL_LIST. */
typedef struct {
#define KERNEL_MEMBER(name, Args, subject, ...) \
    void (*name)(Backend *, const Args *); // NOLINT(bugprone-macro-parentheses)
    KERNEL_LIST(KERNEL_MEMBER)
#undef KERNEL_MEMBER
    /* Returns the bytes that AttentionArgs.workspace needs. It reads only the shapes. */
    int64_t (*attention_workspace)(const Backend *backend, const AttentionArgs *shapes, bool backward);
    int64_t scratch_bytes; /* for each thread */
} KernelTable;

/* A trace counts the kernels that it would have launched, and the bytes of their subjects (see KERNEL_LIST). */
typedef struct {
    double launches, bytes;
} TracedWork;

struct Backend {
    const char *device_name;
    const char *kernels_name;
    int threads;
    bool host_memory; /* the host, and so libraries such as MPI, may read and write its memory directly */
    bool tracing;     /* launches and copies do nothing, so a pass only propagates shapes */
    TracedWork traced;
    KernelUsage *usage;     /* if set, it records every launch */
    double timeout_seconds; /* a stream that is waited for counts as hung after this */
    KernelTable kernels;
    char *scratch;

    /* These are zero unless the device is a GPU. */
    const char *gpu_model;
    const char *libraries;               /* their names and versions */
    const char *fast_unavailable_reason; /* NULL if it can compute in fast numerics */
    int64_t memory_at_start;             /* the bytes that were free once it had started */
    int64_t memory_peak;                 /* the most of those bytes that has been seen in use */
    const Probes *probes;                /* for minx-audit probe */

    /* Returns zeroed memory, or NULL. */
    void *(*allocate)(Backend *backend, int64_t bytes);
    void (*release)(Backend *backend, void *memory, int64_t bytes);
    void (*upload)(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes);
    void (*download)(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes);
    Event (*event_record)(Backend *backend, Stream stream);
    /* This never blocks, and any thread may call it. */
    bool (*event_reached)(Backend *backend, Event event);
    void (*close)(Backend *backend);

    /* These are NULL unless the device is a GPU. */
    int64_t (*memory_free)(Backend *backend);
    /* Loading the library, NCCL, sets the other two. Opening is collective over the communicator's ranks, and
     * blocks. A rank that fails to open ends its process, since the others may be waiting for it inside the library. */
    bool (*communicator_library_load)(Backend *backend, Error *error);
    bool (*communicator_id_create)(Backend *backend, CommunicatorId *key, Error *error);
    Communicator *(*communicator_open)(Backend *backend, const CommunicatorConfig *config);
};

#define BACKEND_TIMEOUT_SECONDS 1800.0

static inline bool backend_is_gpu(const Backend *backend)
{
    return backend->gpu_model != NULL;
}

static inline bool backend_has_fast(const Backend *backend)
{
    return backend_is_gpu(backend) && !backend->fast_unavailable_reason;
}

/* Returns whether a kernel is to run, and counts it in a trace. A kernel with an empty subject does not run, so a
 * rank may have no tokens. */
static inline bool backend_should_launch(Backend *backend, Tensor subject)
{
    if (backend->tracing) {
        backend->traced.launches++;
        backend->traced.bytes += (double)(tensor_numel(subject) * dtype_size(subject.dtype));
    }
    return !backend->tracing && tensor_numel(subject) > 0;
}

/* Defines a launcher for each kernel, which is called as kernel_matmul(backend, &(MatmulArgs){...}). */
#define KERNEL_LAUNCHER(name, Args, subject, ...)                                    \
    static inline void kernel_##name(Backend *backend, const Args *args)             \
    {                                                                                \
        if (backend->usage)                                                          \
            kernel_usage_record(backend->usage, KERNEL_##name, args, args->subject); \
        if (backend_should_launch(backend, args->subject))                           \
            backend->kernels.name(backend, args);                                    \
    }
KERNEL_LIST(KERNEL_LAUNCHER)
#undef KERNEL_LAUNCHER

/* These are the values of --kernels. A later one is preferred to an earlier one. */
typedef enum {
    KERNELS_AUTO,
    KERNELS_REFERENCE,
    KERNELS_AVX2,
    KERNELS_AVX512,
    KERNELS_NEON,
} KernelChoice;

/* Has a name for each KernelChoice, and then NULL. */
extern const char *const kernel_set_names[];

/* Opens a CPU backend. It fails if this processor cannot run the chosen kernels. */
MUST_CHECK bool backend_open(KernelChoice kernels, int threads, Backend **backend, Error *error);

/* Opens a CPU backend with any table of kernels. */
Backend *backend_on_host(const char *kernels_name, const KernelTable *kernels, int threads);

/* Accepts NULL. */
void backend_close(Backend *backend);

/* Returns a copy for a dry run: it asks for the same workspaces, and launches nothing. It needs no closing. */
Backend backend_tracing(const Backend *backend);

/* Allocates zeroed device memory, which the pool then owns, and makes an arena of it. */
MUST_CHECK bool backend_reserve(Pool *pool, Backend *backend, int64_t bytes, Arena *arena, Error *error);

/* These copy on the compute stream, from or to contiguous host memory. Only a download's tensor may be strided. A
 * download has arrived after the next backend_synchronize. */
void backend_upload(Backend *backend, Tensor tensor, const void *host);
void backend_download(Backend *backend, void *host, Tensor tensor);

/* Waits until a stream has done all that it was given. A device that hangs past the timeout ends the process. */
void backend_synchronize(Backend *backend, Stream stream);

/* Returns a new JSON object that maps each operator's name to its version. */
json_t *backend_operator_versions(void);
