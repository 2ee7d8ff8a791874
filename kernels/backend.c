#include "kernels/backend.h"

#include "core/number.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "kernels/wait.h"

const char *const kernel_set_names[] = {"auto", "reference", "avx2", "avx512", "neon", NULL};

/* NULL if this build or this processor lacks the set. */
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
    *backend =
        backend_on_host(kernel_set_names[chosen], kernels_find(chosen), chosen == KERNELS_REFERENCE ? 1 : threads);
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
} Reservation;

static void reservation_release(void *object)
{
    Reservation *reservation = object;
    backend_synchronize(reservation->backend, STREAM_COMPUTE);
    reservation->backend->release(reservation->backend, reservation->memory, reservation->bytes);
}

bool backend_reserve(Pool *pool, Backend *backend, int64_t bytes, Arena *arena, Error *error)
{
    Reservation *reservation = POOL_NEW(pool, Reservation, 1);
    *reservation = (Reservation){backend, backend->allocate(backend, bytes), bytes};
    if (!reservation->memory)
        return FAIL_RUN(error, "cannot allocate %s of %s memory", number_format_size(bytes).text, backend->device_name);
    pool_defer(pool, reservation_release, reservation);
    *arena = arena_create(reservation->memory, bytes);
    return true;
}

void backend_upload(Backend *backend, Tensor tensor, const void *host)
{
    if (!backend->tracing && tensor_numel(tensor))
        backend->upload(backend, STREAM_COMPUTE, tensor.data, host, tensor_bytes(tensor));
}

void backend_download(Backend *backend, void *host, Tensor tensor)
{
    int64_t together = tensor_is_contiguous(tensor) ? tensor.rows : 1;
    for (int64_t row = 0; !backend->tracing && tensor.columns && row < tensor.rows; row += together) {
        Tensor rows = tensor_slice_rows(tensor, (Range){row, together});
        backend->download(backend, STREAM_COMPUTE, (char *)host + row * tensor_bytes(rows), rows.data,
                          tensor_bytes(rows));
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
#define KERNEL_VERSION(name, Args, version, subject) json_object_set_new(versions, #name, json_integer(version));
    KERNEL_LIST(KERNEL_VERSION)
#undef KERNEL_VERSION
    return versions;
}
