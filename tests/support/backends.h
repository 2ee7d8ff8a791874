/* Back ends for tests, each closed with its pool. */
#pragma once

#include "kernels/backend.h"

typedef enum {
    TEST_REFERENCE,
    TEST_NATIVE,    /* the widest vector kernels that this host has */
    TEST_AVX2,      /* or generic vectors of that width, where the host lacks it */
    TEST_GENERIC_8, /* the vector kernels' source over the compiler's generic vectors, which run anywhere */
    TEST_GENERIC_16,
    TEST_DEFERRED,
    TEST_BACKEND_COUNT,
} TestBackend;

extern const char *const test_backend_names[];

Backend *test_backend_open(Pool *pool, TestBackend which, int threads);
