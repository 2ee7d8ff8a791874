/* The arguments of three general kernels that make a forward pass a function of seeds: Gaussian noise as input,
 * Householder reflections of hidden states, and forced routing in MoE layers. Proofs of compute use them. */
#pragma once

#include "core/tensor.h"

enum { NOISE_PARTS = 8, NO_ROUTE = -1 };

/* Names one row of a matrix of standard normal values. The matrix's elements, in row-major order, are divided into
 * `parts` equal runs, each with its own seed. */
typedef struct {
    int32_t out_row; /* the row of the kernel's tensor that it applies to */
    int32_t row;     /* its index in the matrix */
    int32_t rows;    /* the height of the matrix */
    int32_t parts;
    int32_t rounding; /* the DType to whose precision the values are rounded */
    uint32_t seeds[NOISE_PARTS];
} NoiseRow;

/* Says what all three kernels do to the row `input.out_row`. */
typedef struct {
    NoiseRow input;
    int32_t reflector; /* its row of the reflectors */
    int32_t route;     /* its row of the routing seeds, or NO_ROUTE to keep the router's own logits */
    int32_t step;      /* is hashed with the routing seed */
} SeededRow;

/* These are the widths of int32 tensors that hold one such struct in each row. */
enum { NOISE_ROW_WORDS = sizeof(NoiseRow) / sizeof(int32_t), SEEDED_ROW_WORDS = sizeof(SeededRow) / sizeof(int32_t) };

/* Fills some rows of `out` with noise. */
typedef struct {
    Tensor out;        /* [tokens, hidden] */
    Tensor noise_rows; /* int32: each row starts with a NoiseRow, so a tensor of SeededRow will do */
} NoiseArgs;

/* Applies a Householder reflection to each seeded row in place: x -= 2 (x . v) v / (v . v), with its reflector v. */
typedef struct {
    Tensor x;           /* [tokens, hidden] */
    Tensor seeded_rows; /* [rows, SEEDED_ROW_WORDS] int32 */
    Tensor reflectors;  /* [reflectors, hidden], fp32 in any numerics */
} ReflectArgs;

/* Replaces a router's logits in each seeded row that has a route. The seed picks an expert. From that one on, top_k
 * experts get descending logits above 100, and all others get -10000. */
typedef struct {
    Tensor logits;      /* [tokens, experts], fp32 in any numerics */
    Tensor seeded_rows; /* [rows, SEEDED_ROW_WORDS] int32 */
    Tensor seeds;       /* [routes, 1] int32 */
    int64_t top_k;
} ForcedRoutingArgs;
