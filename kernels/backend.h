/* The one interface to a device. Work goes on streams and may run long after its call returns: host memory given to a
 * transfer must stay untouched, and results are there only once the stream has reached a later event. */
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
} TracedWork;

struct Backend {
    const char *device_name;
    const char *kernels_name;
    int threads;
    bool host_memory; /* other libraries may read and write its memory directly */
    bool tracing;     /* launches and transfers do nothing, which leaves a pass over shapes alone */
    TracedWork traced;
    KernelUsage *usage;     /* if set, it collects that of each launch */
    double timeout_seconds; /* the seconds after which a stream that is waited for counts as hung */
    KernelTable kernels;
    char *scratch;

    /* Of a GPU; otherwise zero. */
    const char *gpu_model;
    const char *libraries;               /* their names and versions */
    const char *fast_unavailable_reason; /* why it cannot compute in fast numerics, or NULL if it can */
    int64_t memory_at_start;             /* that was free once it had started */
    int64_t memory_peak;                 /* the most of that which has been seen in use */
    const Probes *probes;                /* of its tensor cores */

    /* Zeroed memory, or NULL. */
    void *(*allocate)(Backend *backend, int64_t bytes);
    void (*release)(Backend *backend, void *memory, int64_t bytes);
    void (*upload)(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes);
    void (*download)(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes);
    Event (*event_record)(Backend *backend, Stream stream);
    /* Never blocks; any thread may ask. */
    bool (*event_reached)(Backend *backend, Event event);
    void (*close)(Backend *backend);

    /* Of a GPU; otherwise NULL. */
    int64_t (*memory_free)(Backend *backend);
    /* Loading the library sets the other two. Opening is collective over the members, and blocks. A member that fails
     * to open ends its process, since the others may be waiting for it inside the library. */
    bool (*communicator_library_load)(Backend *backend, Error *error);
    bool (*communicator_id_create)(Backend *backend, CommunicatorId *key, Error *error);
    Communicator *(*communicator_open)(Backend *backend, const CommunicatorConfig *seat);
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

/* Whether a kernel that works through `subject` is to run. An empty one is not, so a rank may have no rows. */
static inline bool backend_should_launch(Backend *backend, Tensor subject)
{
    if (backend->tracing) {
        backend->traced.launches++;
        backend->traced.bytes += (double)(tensor_numel(subject) * dtype_size(subject.dtype));
    }
    return !backend->tracing && tensor_numel(subject) > 0;
}

/* kernel_matmul(backend, &(MatmulArgs){...}) and so on. */
#define KERNEL_LAUNCHER(name, Args, version, subject)                                \
    static inline void kernel_##name(Backend *backend, const Args *args)             \
    {                                                                                \
        if (backend->usage)                                                          \
            kernel_usage_record(backend->usage, KERNEL_##name, args, args->subject); \
        if (backend_should_launch(backend, args->subject))                           \
            backend->kernels.name(backend, args);                                    \
    }
KERNEL_LIST(KERNEL_LAUNCHER)
#undef KERNEL_LAUNCHER

#define kernel_embedding_forward kernel_embed_forward
#define kernel_embedding_backward kernel_embed_backward
#define kernel_row_dots kernel_group_dots
#define kernel_norm_forward kernel_rms_norm_forward
#define kernel_norm_backward kernel_rms_norm_backward
#define kernel_bias_or_scale kernel_bias_forward
#define kernel_rope kernel_rotary
#define kernel_gated_activation_forward kernel_swiglu_forward
#define kernel_gated_activation_backward kernel_swiglu_backward
#define kernel_activation kernel_gelu
#define kernel_router_forward kernel_route_forward
#define kernel_router_backward kernel_route_backward
#define kernel_moe_count_tokens kernel_tally
#define kernel_load_balancing_loss kernel_balance
#define kernel_moe_sort_tokens kernel_group
#define kernel_moe_dispatch kernel_dispatch
#define kernel_moe_combine kernel_combine
#define kernel_grouped_matmul kernel_expert_matmul
#define kernel_grouped_weight_gradient kernel_expert_gradient
#define kernel_forced_routing kernel_ladder
#define kernel_init_normal kernel_initialise
#define kernel_sum_squares kernel_square_sum
#define kernel_clip_gradient_norm kernel_clip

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
 * after the next backend_synchronize. */
void backend_upload(Backend *backend, Tensor tensor, const void *host);
void backend_download(Backend *backend, void *host, Tensor tensor);

/* Waits until a stream has done all that it was given. A device that hangs past the deadline ends the process. */
void backend_synchronize(Backend *backend, Stream stream);

/* A new object of each kernel's version. */
json_t *backend_operator_versions(void);
