/* For every kernel, a case that draws its arguments and launches it. A kernel without one does not link. */
#pragma once

#include "kernels/check/bench.h"

static inline bool chance(Bench *bench, int one_in)
{
    return rng_one_in(&bench->rng, one_in);
}

static inline Dropout dropout_draw(Bench *bench)
{
    return (Dropout){.key = bench->rng.key,
                     .threshold = 1u << 30,
                     .scale = 4.0f / 3.0f,
                     .first_row = bench_size(bench, 1000),
                     .first_head = 3};
}

/* Sequences of one length, some longer than a block. */
Tensor tokens_draw(Bench *bench, int64_t most_length);
Tensor activations_draw(Bench *bench, Tensor tokens, int64_t columns, double scale);

/* As one of several tensor ranks holds it. */
PartitionedAxis axis_draw(Bench *bench, int most_parts, int64_t most_extent);

/* The types of weights in panels that a case is to try. Fast numerics keep only the scaled ones in panels. */
typedef struct {
    DType items[DTYPE_FP8 + 1];
    int count;
} PanelTypes;

PanelTypes panel_types_draw(const Bench *bench);

#define CASE_DECLARATION(name, Args, version, subject) void name##_case(Bench *bench);
KERNEL_LIST(CASE_DECLARATION)
#undef CASE_DECLARATION
