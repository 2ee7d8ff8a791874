/* A fixture holds the tensors of one test case of a kernel, on one backend. A case draws the same shapes and values
 * on every backend, so two fixtures must end alike: in the results, in the inputs, and in the guard bands around
 * them. */
#pragma once

#include "core/math/rng.h"
#include "kernels/backend.h"

typedef struct {
    const char *name; /* seeds the draws, together with `seed` */
    int64_t seed;
    bool fast;     /* tests fast numerics, with values that bf16 holds exactly */
    bool brief;    /* sizes are just enough to fill more than one tile */
    bool isolated; /* each tensor has an allocation of its own and no guard bands, for a memory checker to watch */
    const KernelUsage *usage; /* if set, cases keep to the variants that a run uses */
    int variant;              /* the index of one of those variants */
} CheckConfig;

enum { GUARD_BYTE = 0x7b };

/* `whole` is one row that holds the tensor and its guard bands. */
typedef struct {
    Tensor whole, tensor;
    double scale; /* the size of its values if fast numerics may round them; 0 if they must match to the bit */
} GuardedTensor;

typedef struct {
    Pool *pool;
    Backend *backend;
    CheckConfig config;
    Rng rng;
    Arena arena;
    GuardedTensor *tensors;
    int tensor_count;
    bool uses_bf16;      /* the reference's fixture never does */
    bool aligned;        /* rows start on 16 bytes and widths are multiples of 8, as in most real models */
    bool special_values; /* floats include zeros of both signs, subnormals, huge values, infinities and NaN */
} KernelFixture;

MUST_CHECK bool kernel_fixture_open(Pool *pool, Backend *backend, CheckConfig config, KernelFixture *fixture,
                                    Error *error);

/* These draw a size that is mostly small, so that edges dominate, and now and then up to `max`. In an aligned
 * fixture a width is a multiple of 8. */
int64_t fixture_size(KernelFixture *fixture, int64_t max);
int64_t fixture_width(KernelFixture *fixture, int64_t max);

/* Draws values from about -scale to scale, in the type of activations. The rows may be strided. */
Tensor fixture_activations(KernelFixture *fixture, int64_t rows, int64_t columns, double scale);

/* These draw contiguous tensors from `min` to `max`. The first has the type of weights. The others are always fp32,
 * and the last must match to the bit even in fast numerics. */
Tensor fixture_weights(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max);
Tensor fixture_fp32(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max);
Tensor fixture_fp32_exact(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max);

/* Draws weights in panels, from about -1 to 1. The last panel is padded with such values too, which must not show.
 * In fast numerics the reference gets the dequantized values, in rows. */
Tensor fixture_panels(KernelFixture *fixture, DType dtype, int64_t rows, int64_t columns);

/* An integer or a fixed-point gradient has so many significant `bits`, and is zero with none. */
Tensor fixture_integers(KernelFixture *fixture, int64_t rows, int64_t columns, int bits);
Tensor fixture_gradient(KernelFixture *fixture, int64_t rows, int64_t columns, int bits);
Tensor fixture_indices(KernelFixture *fixture, int64_t rows, int64_t min, int64_t max);
/* Copies a tensor from contiguous host memory. */
Tensor fixture_upload(KernelFixture *fixture, Tensor shape, const void *host);
Tensor fixture_permutation(KernelFixture *fixture, int64_t rows);

/* The first is for a parameter's gradient. The second is for a loss, which is an int64 in any numerics. */
GradientAccumulator fixture_accumulator(KernelFixture *fixture, int64_t rows, int64_t columns);
GradientAccumulator fixture_loss(KernelFixture *fixture);

/* Returns whether a matmul is to overwrite the accumulator, which only fp32 allows. The reference's is cleared
 * instead. */
bool fixture_overwrites(KernelFixture *fixture, GradientAccumulator accumulator);

/* Allocates memory that is not compared. */
void *fixture_workspace(KernelFixture *fixture, int64_t bytes);

/* Under AddressSanitizer, makes a read of the guard band after a tensor fail, or allows it again. */
void fixture_poison_tail(const KernelFixture *fixture, Tensor whole, bool poisoned);

/* This is what bf16's 8 bits and a few roundings in a row may cost, relative to an element plus the root mean square
 * of its row or tensor. */
#define FAST_TOLERANCE 0.03

/* Returns NULL if the two agree, and otherwise says where they first differ. `*worst` is raised to the largest
 * relative error. */
const char *kernel_fixture_difference(const KernelFixture *expected, const KernelFixture *found, double *worst);
