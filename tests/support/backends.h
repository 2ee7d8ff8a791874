/* Backends for tests, each closed with its pool. */
#pragma once

#include "kernels/backend.h"

typedef enum {
    TEST_REFERENCE,
    TEST_NATIVE,    /* the widest vector kernels that this host has */
    TEST_AVX2,      /* or generic vectors of that width, where the host lacks it */
    TEST_GENERIC_4, /* the vector kernels' source over the compiler's generic vectors, which run anywhere */
    TEST_GENERIC_8,
    TEST_GENERIC_16,
    TEST_DEFERRED, /* the native kernels, on streams that run only when they are waited for */
    TEST_CUDA_MPI, /* the CUDA module on the emulator, with a GPU of its own for each rank */
    TEST_CUDA_NCCL,
} TestBackend;

extern const char *const test_backend_names[];

Backend *test_backend_open(Pool *pool, TestBackend which, int threads);

/* Returns how often this thread has waited for an emulated GPU after giving it a kernel. */
int64_t test_gpu_waits(void);

/* Returns a global counter of the emulator or of its cuBLASLt, such as emulated_heuristic_calls. */
int64_t test_gpu_counter(const char *name);
