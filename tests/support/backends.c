#include "tests/support/backends.h"

#include "tests/support/deferred_backend.h"

extern const KernelTable generic8_kernels;
extern const KernelTable generic16_kernels;

const char *const test_backend_names[] = {"reference", "native", "avx2", "generic 8", "generic 16", "deferred"};

static Backend *host_open(TestBackend which, int threads)
{
    Backend *backend = NULL;
    Error error;
    if (which == TEST_GENERIC_16)
        return backend_on_host("generic16", &generic16_kernels, threads);
    KernelChoice choice = which == TEST_REFERENCE ? KERNELS_REFERENCE
                          : which == TEST_AVX2    ? KERNELS_AVX2
                                                  : KERNELS_AUTO;
    if (which != TEST_GENERIC_8 && backend_open(DEVICE_CPU, choice, threads, &backend, &error))
        return backend;
    return backend_on_host("generic8", &generic8_kernels, threads);
}

static void backend_release(void *backend)
{
    backend_close(backend);
}

Backend *test_backend_open(Pool *pool, TestBackend which, int threads)
{
    Backend *host = host_open(which, threads);
    Backend *backend = which == TEST_DEFERRED ? backend_deferred(host) : host;
    pool_defer(pool, backend_release, backend);
    return backend;
}
