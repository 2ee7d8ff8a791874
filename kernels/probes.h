/* What a GPU backend offers to minx-audit probe, which finds out how tensor cores, and cuBLASLt on them, accumulate.
 * No model's work uses it. */
#pragma once

#include "core/math/random.h"
#include "kernels/backend.h"

/* out = a b, from bf16 operands that may be stored transposed. */
typedef struct {
    Tensor out, a, b;
    bool a_transposed, b_transposed;
} ProbeMatmul;

/* Both must be zero before a comparison. */
typedef struct {
    int64_t count;
    int64_t last; /* one more than the largest row * columns + column that differs */
} ProbeMismatches;

/* All work goes on the compute stream, and `mismatches` lies in device memory. */
struct Probes {
    /* Returns the major number of the compute capability. */
    int (*capability)(const Backend *backend);
    /* out += a b, where each element is one chain of mma instructions in ascending order of K. */
    void (*mma_chain)(Backend *backend, const ProbeMatmul *matmul);
    /* Multiplies without split-K, into fp32 or bf16. Returns false if cuBLASLt has no such algorithm. */
    bool (*cublas)(Backend *backend, const ProbeMatmul *matmul);
    /* Fills a and b from probe_operand. */
    void (*fill)(Backend *backend, const ProbeMatmul *matmul);
    /* Compares bits. Where `found` is bf16, the expected floats are first rounded to nearest. */
    void (*compare)(Backend *backend, Tensor found, Tensor expected, ProbeMismatches *mismatches);
};

HOST_DEVICE int64_t probe_inner_size(const ProbeMatmul *matmul)
{
    return matmul->a_transposed ? matmul->a.rows : matmul->a.columns;
}

enum { PROBE_ORDINARY_COLUMN = 3 };

/* Returns element k of a row of a, or of a column of b: a bf16 of either sign from 1/16 to 16. The second half of K
 * mirrors the first, negated in b. So a result is nothing but what its sum has truncated on the way, and any other
 * order shows even in bf16. Every fourth column is left to give ordinary sums. */
HOST_DEVICE uint16_t probe_operand(bool is_b, int64_t vector, int64_t k, int64_t inner)
{
    bool mirrored = 2 * k >= inner && !(is_b && vector % 4 == PROBE_ORDINARY_COLUMN);
    uint64_t bits = random_bits((uint64_t)(2 * vector + is_b), (uint64_t)(mirrored ? inner - 1 - k : k));
    uint64_t sign = (bits >> 10 & 1) ^ (uint64_t)(mirrored && is_b);
    return (uint16_t)(sign << 15 | ((123u << 7) + (bits & 0x3ff)));
}
