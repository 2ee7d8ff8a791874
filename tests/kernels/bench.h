/* The tensors of one kernel case, on one back end. A case draws the same shapes and values on every back end, so two
 * benches must end with the same bytes: in the results, in the inputs, and in the guard bands around them. */
#pragma once

#include "kernels/backend.h"
#include "tests/support/draw.h"

typedef struct {
    Pool *pool;
    Backend *backend;
    Draw draw;
    Arena arena;
    Tensor *areas; /* each tensor with its guard bands */
    int area_count;
    bool hostile; /* floats include zeros of both signs, subnormals, huge values, infinities and NaN */
} Bench;

Bench bench_open(Pool *pool, Backend *backend, const char *name, int64_t seed);

/* Mostly small, so that edges dominate, and now and then up to `most`. */
int64_t bench_size(Bench *bench, int64_t most);

/* Drawn values from about -scale to scale. The rows of the first may lie further apart than they are long. */
Tensor bench_floats(Bench *bench, int64_t rows, int64_t columns, double scale);
Tensor bench_dense_floats(Bench *bench, int64_t rows, int64_t columns, double least, double most);
Tensor bench_integers(Bench *bench, int64_t rows, int64_t columns, int bits);
Tensor bench_indices(Bench *bench, int64_t rows, int64_t least, int64_t most);
Tensor bench_given(Bench *bench, Tensor shape, const void *host);
Tensor bench_permutation(Bench *bench, int64_t rows);
GradientSink bench_sink(Bench *bench, int64_t rows, int64_t columns);

/* Memory that is not compared. */
void *bench_workspace(Bench *bench, int64_t bytes);

/* NULL if the two hold the same, and otherwise where they first differ. */
const char *bench_difference(const Bench *expected, const Bench *found);
