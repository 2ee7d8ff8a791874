/* The one interface to a device. Work goes on streams and may run long after its call returns: host memory given to a
 * transfer must stay untouched, and results are there only once the stream has reached a later event. */
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/error.h"
#include "core/pool.h"
#include "kernels/ops.h"

typedef struct Backend Backend;

/* Kernels run on the compute stream. The transfer stream belongs to the thread that talks to other ranks. */
typedef enum {
    STREAM_COMPUTE,
    STREAM_TRANSFER,
    STREAM_COUNT,
} Stream;

typedef struct {
    Stream stream;
    int64_t position;
} Event;

typedef struct {
#define KERNEL_MEMBER(name, Args, version) void (*(name))(Backend *, const Args *);
    KERNEL_LIST(KERNEL_MEMBER)
#undef KERNEL_MEMBER
    int64_t (*attention_workspace)(const Backend *backend, const AttentionArgs *shapes, bool backward);
    int64_t scratch_bytes; /* that each thread needs */
} KernelTable;

struct Backend {
    const char *device_name;
    const char *kernels_name;
    int threads;
    bool host_memory; /* other libraries may read and write its memory directly */
    bool tracing;     /* launches and transfers do nothing, which leaves a pass over shapes alone */
    KernelTable kernels;
    char *scratch;

    /* Zeroed memory, or NULL. */
    void *(*allocate)(Backend *backend, int64_t bytes);
    void (*release)(Backend *backend, void *memory, int64_t bytes);
    void (*upload)(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes);
    void (*download)(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes);
    Event (*record)(Backend *backend, Stream stream);
    /* Never blocks; any thread may ask. */
    bool (*reached)(Backend *backend, Event event);
    void (*close)(Backend *backend);
};

/* kernel_matmul(backend, &(MatmulArgs){...}) and so on. */
#define KERNEL_LAUNCHER(name, Args, version)                             \
    static inline void kernel_##name(Backend *backend, const Args *args) \
    {                                                                    \
        if (!backend->tracing)                                           \
            backend->kernels.name(backend, args);                        \
    }
KERNEL_LIST(KERNEL_LAUNCHER)
#undef KERNEL_LAUNCHER

typedef enum {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_CUDA,
} DeviceChoice;

typedef enum {
    KERNELS_AUTO,
    KERNELS_REFERENCE,
    KERNELS_AVX2,
    KERNELS_AVX512,
    KERNELS_NEON,
} KernelChoice;

extern const char *const device_names[];
extern const char *const kernel_set_names[];

MUST_CHECK bool backend_open(DeviceChoice device, KernelChoice kernels, int threads, Backend **backend, Error *error);

/* A back end on this host's cores, from any table of kernels. */
Backend *backend_on_host(const char *kernels_name, const KernelTable *kernels, int threads);

/* Takes NULL too. */
void backend_close(Backend *backend);

/* A copy that asks for the same workspaces and runs nothing. It needs no closing. */
Backend backend_tracing(const Backend *backend);

/* An arena over zeroed device memory that the pool owns. */
MUST_CHECK bool backend_reserve(Pool *pool, Backend *backend, int64_t bytes, Arena *arena, Error *error);

/* Dense tensors, on the compute stream. */
void backend_upload(Backend *backend, Tensor tensor, const void *host);
void backend_download(Backend *backend, void *host, Tensor tensor);

/* Waits until a stream has done all that it was given. A device that hangs past the deadline ends the process. */
void backend_finish(Backend *backend, Stream stream);

/* A new object of each kernel's version. */
json_t *backend_operator_versions(void);
