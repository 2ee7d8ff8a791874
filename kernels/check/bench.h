/* The tensors of one kernel case, on one back end. A case draws the same shapes and values on every back end, so two
 * benches must end alike: in the results, in the inputs, and in the guard bands around them. */
#pragma once

#include "core/math/rng.h"
#include "kernels/backend.h"

typedef struct {
    const char *name;
    int64_t seed;
    bool fast;     /* for fast numerics. Values are then such that narrow types hold them exactly */
    bool brief;    /* sizes are just enough to fill more than one tile */
    bool isolated; /* each tensor has an allocation of its own and no guard bands, for a memory checker to watch */
    const KernelUsage *usage; /* if set, cases keep to the forms that a run uses */
    int variant;              /* which of those */
} CheckConfig;

/* A tensor with its guard bands. */
typedef struct {
    Tensor whole, tensor;
    double scale; /* of its values if fast numerics may round them; 0 if they must match to the bit */
} Area;

typedef struct {
    Pool *pool;
    Backend *backend;
    CheckConfig config;
    Rng rng;
    Arena arena;
    Area *tensors;
    int tensor_count;
    bool uses_bf16;      /* holds fast numerics' types, which a reference's bench never does */
    bool aligned;        /* rows start on 16 bytes and widths are multiples of 8, as in most real models */
    bool special_values; /* floats include zeros of both signs, subnormals, huge values, infinities and NaN */
} Bench;

MUST_CHECK bool bench_open(Pool *pool, Backend *backend, CheckConfig trial, Bench *bench, Error *error);

/* Mostly small, so that edges dominate, and now and then up to `most`. */
int64_t bench_size(Bench *bench, int64_t most);
int64_t bench_width(Bench *bench, int64_t most);

/* Activations or matrices, from about -scale to scale. Their rows may lie further apart than they are long. */
Tensor bench_floats(Bench *bench, int64_t rows, int64_t columns, double scale);

/* Dense, from `least` to `most`: of the weights' type; floats that fast numerics may round; floats that they may not.
 */
Tensor bench_weights(Bench *bench, int64_t rows, int64_t columns, double least, double most);
Tensor bench_statistics(Bench *bench, int64_t rows, int64_t columns, double least, double most);
Tensor bench_state(Bench *bench, int64_t rows, int64_t columns, double least, double most);

/* From -1 to 1 or so. The last panel is filled up with such values too, which must not show. In fast numerics the
 * reference gets rows of the values that the panels stand for. */
Tensor bench_panels(Bench *bench, DType dtype, int64_t rows, int64_t columns);

Tensor bench_integers(Bench *bench, int64_t rows, int64_t columns, int bits);
Tensor bench_gradient(Bench *bench, int64_t rows, int64_t columns, int bits);
Tensor bench_indices(Bench *bench, int64_t rows, int64_t least, int64_t most);
Tensor bench_given(Bench *bench, Tensor shape, const void *host);
Tensor bench_permutation(Bench *bench, int64_t rows);

/* For a parameter's gradient, and for a loss, which is an integer in any numerics. */
GradientAccumulator bench_sink(Bench *bench, int64_t rows, int64_t columns);
GradientAccumulator bench_loss(Bench *bench);

/* Whether a product is to overwrite the sink, which only floats can be. The reference's is cleared in its place. */
bool bench_overwrites(Bench *bench, GradientAccumulator sink);

/* Memory that is not compared. */
void *bench_workspace(Bench *bench, int64_t bytes);

/* What bf16's 8 bits and a few roundings in a row may cost, relative to an element plus the root mean square of its row
 * or tensor. */
#define FAST_TOLERANCE 0.03

/* NULL if the two agree, and otherwise where they first differ. `*worst` is raised to the largest relative error. */
const char *bench_difference(const Bench *expected, const Bench *found, double *worst);
