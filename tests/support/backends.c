#include "tests/support/backends.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "kernels/gpu.h"
#include "tests/support/deferred_backend.h"

extern const KernelTable generic4_kernels;
extern const KernelTable generic8_kernels;
extern const KernelTable generic16_kernels;

const char *const test_backend_names[] = {"reference",  "native",   "avx2",         "generic 4",    "generic 8",
                                          "generic 16", "deferred", "CUDA and MPI", "CUDA and NCCL"};

static Backend *host_open(TestBackend which, int threads)
{
    Backend *backend = NULL;
    Error error;
    if (which == TEST_GENERIC_4)
        return backend_on_host("generic4", &generic4_kernels, threads);
    if (which == TEST_GENERIC_16)
        return backend_on_host("generic16", &generic16_kernels, threads);
    KernelChoice choice = KERNELS_AUTO;
    if (which == TEST_REFERENCE)
        choice = KERNELS_REFERENCE;
    else if (which == TEST_AVX2)
        choice = KERNELS_AVX2;
    if (which != TEST_GENERIC_8 && backend_open(choice, threads, &backend, &error))
        return backend;
    return backend_on_host("generic8", &generic8_kernels, threads);
}

static Backend *emulated_open(bool with_nccl)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    const GpuModule *module = NULL;
    Backend *backend = NULL;
    Error error;
    setenv("CUDA_VISIBLE_DEVICES", rank ? rank : "0", true);
    setenv("MINX_CUDA_MODULE", EMULATOR_FOLDER "/emulated-cuda.so", true);
    ASSERT(gpu_module_load(&module, &error) && module->open(0, EMULATOR_FOLDER, &backend, &error) &&
           (!with_nccl || backend->communicator_library_load(backend, &error)));
    return backend;
}

int64_t test_gpu_waits(void)
{
    int64_t (*waits)(void) = dlsym(dlopen(EMULATOR_FOLDER "/libemulator.so", RTLD_NOW | RTLD_NOLOAD), "emulator_waits");
    ASSERT(waits);
    return waits();
}

/* The emulator's own symbols are found too, since its cuBLASLt links it. */
int64_t test_gpu_counter(const char *name)
{
    void *library = dlopen(EMULATOR_FOLDER "/libcublasLt.so.13", RTLD_NOW | RTLD_NOLOAD);
    const int64_t *counter = dlsym(library, name);
    ASSERT(counter);
    return *counter;
}

static void backend_release(void *backend)
{
    backend_close(backend);
}

Backend *test_backend_open(Pool *pool, TestBackend which, int threads)
{
    Backend *backend = which >= TEST_CUDA_MPI ? emulated_open(which == TEST_CUDA_NCCL) : host_open(which, threads);
    backend = which == TEST_DEFERRED ? backend_deferred(backend) : backend;
    pool_defer(pool, backend_release, backend);
    return backend;
}
