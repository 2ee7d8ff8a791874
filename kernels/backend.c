/* What all backends share: the choice of CPU kernels, device memory, copies and synchronisation. */
#include "kernels/backend.h"

#include <malloc.h>

#include "core/number.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "kernels/wait.h"

#define KERNEL_INFO(name, Args, subject, operator_name, version, file) {operator_name, version, file},
const KernelInfo kernel_infos[KERNEL_COUNT] = {KERNEL_LIST(KERNEL_INFO)};

const char *const kernel_set_names[] = {"auto", "reference", "avx2", "avx512", "neon", NULL};

/* Returns NULL if this build or this processor cannot run those kernels. */
static const KernelTable *kernels_find(KernelChoice choice)
{
#ifdef __x86_64__
    if (choice == KERNELS_AVX512 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return &avx512_kernels;
    if (choice == KERNELS_AVX2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2_kernels;
#elif defined(__aarch64__)
    if (choice == KERNELS_NEON)
        return &neon_kernels;
#endif
    return choice == KERNELS_REFERENCE ? &reference_kernels : NULL;
}

bool backend_open(KernelChoice kernels, int threads, Backend **backend, Error *error)
{
    KernelChoice best = KERNELS_NEON;
    while (!kernels_find(best))
        best--;
    KernelChoice chosen = kernels == KERNELS_AUTO ? best : kernels;
    if (!kernels_find(chosen))
        return FAIL_INPUT(error, "the %s kernels cannot run here; use --kernels %s", kernel_set_names[chosen],
                          kernel_set_names[best]);
    if (chosen == KERNELS_REFERENCE)
        threads = 1;
    *backend = backend_on_host(kernel_set_names[chosen], kernels_find(chosen), threads);
    return true;
}

void backend_close(Backend *backend)
{
    if (backend)
        backend->close(backend);
}

Backend backend_tracing(const Backend *backend)
{
    Backend copy = *backend;
    copy.tracing = true;
    return copy;
}

typedef struct {
    Backend *backend;
    void *memory;
    int64_t bytes;
} DeviceAllocation;

static void allocation_release(void *object)
{
    DeviceAllocation *allocation = object;
    backend_synchronize(allocation->backend, STREAM_COMPUTE);
    allocation->backend->release(allocation->backend, allocation->memory, allocation->bytes);
}

bool backend_reserve(Pool *pool, Backend *backend, int64_t bytes, Arena *arena, Error *error)
{
    /* Plans do not count the freed buffers through which weights were read, and the heap would keep them resident. */
    malloc_trim(0);
    DeviceAllocation *allocation = POOL_NEW(pool, DeviceAllocation, 1);
    *allocation = (DeviceAllocation){backend, backend->allocate(backend, bytes), bytes};
    if (!allocation->memory)
        return FAIL_RUN(error, "cannot allocate %s of %s memory", number_format_size(bytes).text, backend->device_name);
    pool_defer(pool, allocation_release, allocation);
    *arena = arena_create(allocation->memory, bytes);
    return true;
}

void backend_upload(Backend *backend, Tensor tensor, const void *host)
{
    if (!backend->tracing && tensor_numel(tensor))
        backend->upload(backend, STREAM_COMPUTE, tensor.data, host, tensor_bytes(tensor));
}

void backend_download(Backend *backend, void *host, Tensor tensor)
{
    if (backend->tracing || !tensor.columns)
        return;
    int64_t rows_per_copy = tensor_is_contiguous(tensor) ? tensor.rows : 1;
    for (int64_t row = 0; row < tensor.rows; row += rows_per_copy) {
        Tensor rows = tensor_slice_rows(tensor, (Range){row, rows_per_copy});
        int64_t bytes = tensor_bytes(rows);
        backend->download(backend, STREAM_COMPUTE, (char *)host + row * bytes, rows.data, bytes);
    }
}

void backend_synchronize(Backend *backend, Stream stream)
{
    if (!backend->tracing)
        backend_wait_event(backend, backend->event_record(backend, stream));
}

json_t *backend_operator_versions(void)
{
    json_t *versions = json_object();
    for (KernelId id = 0; id < KERNEL_COUNT; id++)
        json_object_set_new(versions, kernel_infos[id].operator_name, json_integer(kernel_infos[id].version));
    return versions;
}
