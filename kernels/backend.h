/* The one interface to a device. Work goes on streams and may run long after its call returns: host memory given to a
 * transfer must stay untouched, and results are there only once the stream has reached a later event. */
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/error.h"
#include "core/pool.h"
#include "kernels/link.h"
#include "kernels/usage.h"

typedef struct Backend Backend;
typedef struct Probes Probes;

enum { MOST_THREADS = 1024 };

typedef struct {
#define KERNEL_MEMBER(name, Args, version, subject) \
    void (*name)(Backend *, const Args *); // NOLINT(bugprone-macro-parentheses)
    KERNEL_LIST(KERNEL_MEMBER)
#undef KERNEL_MEMBER
    int64_t (*attention_workspace)(const Backend *backend, const AttentionArgs *shapes, bool backward);
    int64_t scratch_bytes; /* that each thread needs */
} KernelTable;

/* Kernels that a trace would have launched, and the bytes of their subjects. */
typedef struct {
    double launches, bytes;
} Traced;

struct Backend {
    const char *device_name;
    const char *kernels_name;
    int threads;
    bool host_memory; /* other libraries may read and write its memory directly */
    bool tracing;     /* launches and transfers do nothing, which leaves a pass over shapes alone */
    Traced traced;
    Usage *usage;    /* if set, it collects that of each launch */
    double deadline; /* the seconds after which a stream that is waited for counts as hung */
    KernelTable kernels;
    char *scratch;

    /* Of a GPU; otherwise zero. */
    const char *model;
    const char *libraries;    /* their names and versions */
    const char *without_fast; /* why it cannot compute in fast numerics, or NULL if it can */
    int64_t memory;           /* that was free once it had started */
    int64_t memory_peak;      /* the most of that which has been seen in use */
    const Probes *probes;     /* of its tensor cores */

    /* Zeroed memory, or NULL. */
    void *(*allocate)(Backend *backend, int64_t bytes);
    void (*release)(Backend *backend, void *memory, int64_t bytes);
    void (*upload)(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes);
    void (*download)(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes);
    Event (*record)(Backend *backend, Stream stream);
    /* Never blocks; any thread may ask. */
    bool (*reached)(Backend *backend, Event event);
    void (*close)(Backend *backend);

    /* Of a GPU; otherwise NULL. */
    int64_t (*memory_free)(Backend *backend);
    /* Loading the library sets the other two. Opening is collective over the members, and blocks. A member that fails
     * to open ends its process, since the others may be waiting for it inside the library. */
    bool (*links_load)(Backend *backend, Error *error);
    bool (*link_key)(Backend *backend, LinkKey *key, Error *error);
    Link *(*link_open)(Backend *backend, const LinkSeat *seat);
};

#define BACKEND_DEADLINE 1800.0

static inline bool backend_is_gpu(const Backend *backend)
{
    return backend->model != NULL;
}

static inline bool backend_has_fast(const Backend *backend)
{
    return backend_is_gpu(backend) && !backend->without_fast;
}

/* Whether a kernel that works through `subject` is to run. An empty one is not, so a rank may have no rows. */
static inline bool backend_admits(Backend *backend, Tensor subject)
{
    if (backend->tracing) {
        backend->traced.launches++;
        backend->traced.bytes += (double)(tensor_count(subject) * dtype_size(subject.dtype));
    }
    return !backend->tracing && tensor_count(subject) > 0;
}

/* kernel_matmul(backend, &(MatmulArgs){...}) and so on. */
#define KERNEL_LAUNCHER(name, Args, version, subject)                       \
    static inline void kernel_##name(Backend *backend, const Args *args)    \
    {                                                                       \
        if (backend->usage)                                                 \
            usage_note(backend->usage, KERNEL_##name, args, args->subject); \
        if (backend_admits(backend, args->subject))                         \
            backend->kernels.name(backend, args);                           \
    }
KERNEL_LIST(KERNEL_LAUNCHER)
#undef KERNEL_LAUNCHER

typedef enum {
    KERNELS_AUTO,
    KERNELS_REFERENCE,
    KERNELS_AVX2,
    KERNELS_AVX512,
    KERNELS_NEON,
} KernelChoice;

extern const char *const kernel_set_names[];

/* A back end on this host's cores. */
MUST_CHECK bool backend_open(KernelChoice kernels, int threads, Backend **backend, Error *error);

/* The same from any table of kernels. */
Backend *backend_on_host(const char *kernels_name, const KernelTable *kernels, int threads);

/* Takes NULL too. */
void backend_close(Backend *backend);

/* A copy that asks for the same workspaces and runs nothing. It needs no closing. */
Backend backend_tracing(const Backend *backend);

/* An arena over zeroed device memory that the pool owns. */
MUST_CHECK bool backend_reserve(Pool *pool, Backend *backend, int64_t bytes, Arena *arena, Error *error);

/* On the compute stream, from or to dense rows. Only a download's tensor may have gaps. What is downloaded is there
 * after the next backend_finish. */
void backend_upload(Backend *backend, Tensor tensor, const void *host);
void backend_download(Backend *backend, void *host, Tensor tensor);

/* Waits until a stream has done all that it was given. A device that hangs past the deadline ends the process. */
void backend_finish(Backend *backend, Stream stream);

/* A new object of each kernel's version. */
json_t *backend_operator_versions(void);
