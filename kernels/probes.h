/* What a GPU offers for finding out how its tensor cores, and cuBLASLt on them, add. No model's work uses it. */
#pragma once

#include "core/math/random.h"
#include "kernels/backend.h"

/* out = a b, from bf16 operands that may be stored transposed. */
typedef struct {
    Tensor out, a, b;
    bool a_transposed, b_transposed;
} ProbeMatmul;

/* Both are zero before a comparison. */
typedef struct {
    int64_t count;
    int64_t last; /* one more than the largest row * columns + column that differs */
} ProbeMismatches;

/* All work goes on the compute stream, and `mismatches` lies in device memory. */
struct Probes {
    /* The major number of the compute capability. */
    int (*capability)(const Backend *backend);
    /* Each float of `out` starts a chain of mma instructions over its terms in ascending order, and takes its end. */
    void (*mma_chain)(Backend *backend, const ProbeMatmul *product);
    /* Without split-K, into floats or bf16. Gives false if cuBLASLt has no such algorithm. */
    bool (*cublas)(Backend *backend, const ProbeMatmul *product);
    /* Fills a and b from probe_operand. */
    void (*fill)(Backend *backend, const ProbeMatmul *product);
    /* Compares bits. Where `found` is bf16, the expected floats are first rounded to nearest. */
    void (*compare)(Backend *backend, Tensor found, Tensor expected, ProbeMismatches *mismatches);
};

HOST_DEVICE int64_t probe_inner_size(const ProbeMatmul *product)
{
    return product->a_transposed ? product->a.rows : product->a.columns;
}

enum { PROBE_ORDINARY_COLUMN = 3 };

/* Term k of a row of a, or of a column of b: a bf16 of either sign from 1/16 to 16. The second half of the terms
 * mirrors the first, negated in b, so that a result is nothing but what its sum has cut off on the way, and any other
 * order shows even in bf16. Every fourth column is left to give ordinary sums. */
HOST_DEVICE uint16_t probe_operand(bool of_b, int64_t vector, int64_t k, int64_t depth)
{
    bool mirrored = 2 * k >= depth && !(of_b && vector % 4 == PROBE_ORDINARY_COLUMN);
    uint64_t bits = random_bits((uint64_t)(2 * vector + of_b), (uint64_t)(mirrored ? depth - 1 - k : k));
    uint64_t sign = (bits >> 10 & 1) ^ (uint64_t)(mirrored && of_b);
    return (uint16_t)(sign << 15 | ((123u << 7) + (bits & 0x3ff)));
}
