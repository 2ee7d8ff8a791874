/* The arguments of the kernels over parameters and optimizer state: initialisation, the fingerprint, gradient clipping
 * and AdamW. */
#pragma once

#include "kernels/ops/gradient.h"

/* The squared gradient norm is an integer in limbs of 32 bits. Each is kept in an int64, so that ranks can all-reduce
 * them without carrying. */
enum { SUM_SQUARES_LIMBS = 6 };

/* This is a rectangle of a named tensor. An element is identified by the tensor's key and its global row and column,
 * so its initial value and its hash do not depend on how the tensor is sharded. */
typedef struct {
    Tensor values;
    uint64_t key;
    int64_t first_row, first_column;
} TensorRegion;

/* Fills the region from a normal distribution. */
typedef struct {
    TensorRegion region;
    float mean, init_std;
} InitNormalArgs;

/* Adds a hash of each element to `*sum`, which wraps. */
typedef struct {
    uint64_t *sum;
    TensorRegion region;
} FingerprintArgs;

/* Adds the squares of a gradient's fixed-point values to the limbs. An fp32 gradient is first rounded to fixed point,
 * as an accumulator with the widest limit would round it, and its overflows are reported in the same way. */
typedef struct {
    int64_t *limbs;  /* [SUM_SQUARES_LIMBS], the least significant first */
    Tensor gradient; /* contiguous */
    int64_t *overflow;
    int64_t first_offset; /* is added to the offset of an overflow */
} SumSquaresArgs;

/* Clipping is decided on the device, so that the host need not wait for the gradient norm before the update. */
typedef struct {
    double norm;
    double scale;     /* multiplies the fixed-point gradient: GRADIENT_RESOLUTION times the clipping factor */
    int64_t diverged; /* if not 0, the update is skipped */
} ClipResult;

/* Clips by the global norm, as torch.nn.utils.clip_grad_norm_ does. AdamW applies the result. */
typedef struct {
    ClipResult *result;
    Tensor totals;   /* [1, SUM_SQUARES_LIMBS + any number of overflows] int64, already all-reduced */
    double max_norm; /* 0 never clips */
} ClipGradientNormArgs;

/* These are the scalars of the update at step t. */
typedef struct {
    float weight_decay_factor; /* 1 - lr * weight_decay */
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float bias_correction2_rsqrt; /* 1 / sqrt(1 - beta2^t) */
    float epsilon;
    float step_size; /* lr / (1 - beta1^t) */
} AdamwFactors;

/* Identifies the elements of an update for the fingerprint, as a TensorRegion does. */
typedef struct {
    uint64_t *sum;    /* NULL if no fingerprint is wanted */
    uint64_t keys[3]; /* for the weights, the first moment and the second moment */
    int64_t first_row, first_column;
} StateFingerprint;

/* One fused AdamW step. An int64 gradient is left zero, ready for the next step. If the step diverged, nothing else
 * changes. The resulting weights and moments are added to the fingerprint. */
typedef struct {
    Tensor weights, first_moment, second_moment, gradient; /* contiguous, and all of one shape */
    Tensor weights_bf16;                                   /* optional: takes a bf16 copy of the new master weights */
    const ClipResult *clip;
    AdamwFactors factors;
    StateFingerprint fingerprint;
} AdamwArgs;
