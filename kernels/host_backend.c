/* The CPU as a backend: its device memory is host memory, and its streams are synchronous. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/backend.h"

static void *host_allocate(Backend *backend, int64_t bytes)
{
    void *memory = mmap(NULL, (size_t)max_i64(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* Packed panels rely on staying in cache, which small pages scattered over its sets would upset. */
    madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
    return memory;
}

static void host_release(Backend *backend, void *memory, int64_t bytes)
{
    munmap(memory, (size_t)max_i64(bytes, 1));
}

static void host_transfer(Backend *backend, Stream stream, void *to, const void *from, int64_t bytes)
{
    memcpy(to, from, (size_t)bytes);
}

static Event host_event_record(Backend *backend, Stream stream)
{
    return (Event){.stream = stream};
}

static bool host_event_reached(Backend *backend, Event event)
{
    return true;
}

static void host_close(Backend *backend)
{
    host_release(backend, backend->scratch, backend->threads * backend->kernels.scratch_bytes);
    free(backend);
}

Backend *backend_on_host(const char *kernels_name, const KernelTable *kernels, int threads)
{
    Backend *backend = malloc(sizeof *backend);
    ASSERT(backend);
    *backend = (Backend){
        .device_name = "cpu",
        .kernels_name = kernels_name,
        .threads = threads,
        .host_memory = true,
        .timeout_seconds = BACKEND_TIMEOUT_SECONDS,
        .kernels = *kernels,
        .scratch = host_allocate(NULL, threads * kernels->scratch_bytes),
        .allocate = host_allocate,
        .release = host_release,
        .upload = host_transfer,
        .download = host_transfer,
        .event_record = host_event_record,
        .event_reached = host_event_reached,
        .close = host_close,
    };
    ASSERT(backend->scratch);
    return backend;
}
