/* The arguments of RMSNorm and LayerNorm, and of biases, whose gradients are sums down the same columns. A row may
 * consist of several groups of `width` columns that are normalised separately, as the heads are in a QK norm. */
#pragma once

#include "kernels/ops/gradient.h"

/* dots[group][token] = sum(a * weight * b) over the group's columns. With one group for each leaf, these are the
 * partial sums of an RMSNorm whose rows are partitioned among tensor-parallel ranks. */
typedef struct {
    Tensor dots;   /* [groups, tokens], fp32 in any numerics */
    Tensor a, b;   /* [tokens, groups * width] */
    Tensor weight; /* [groups * width, 1], optional */
} RowDotsArgs;

/* An RMSNorm that has only a part of each row gets the sums over the whole rows from here. */
typedef struct {
    Tensor sums;   /* [1, tokens] fp32; absent if the kernel has whole rows */
    int64_t width; /* the columns of a whole row */
} PartitionedRows;

/* Normalises x. Given an addend, it fuses the residual addition: it stores sum = x + addend, and normalises that. Given
 * `means` and a bias it is LayerNorm, and otherwise RMSNorm. */
typedef struct {
    Tensor out;         /* [tokens, groups * width] */
    Tensor inverse_rms; /* [tokens, groups], an output for the backward pass */
    Tensor sum;         /* [tokens, groups * width], an output */
    Tensor x, addend;   /* [tokens, groups * width] */
    Tensor weight;      /* [width, 1] */
    float epsilon;
    Tensor means;                /* [tokens, groups], an output for the backward pass */
    Tensor bias;                 /* [width, 1] */
    PartitionedRows partitioned; /* the sums of x * x */
} NormForwardArgs;

/* Each group has its own chains for the weight's gradient. */
typedef struct {
    Tensor d_x;                      /* [tokens, groups * width] */
    GradientAccumulator accumulator; /* [width, 1] */
    Tensor d_out;                    /* [tokens, groups * width] */
    Tensor d_prior;                  /* optional: the gradient that x had already, which is added to d_x */
    Tensor x;                        /* what the forward pass normalised */
    Tensor inverse_rms, weight;
    Tensor means;                /* only for LayerNorm */
    PartitionedRows partitioned; /* the sums of d_out * weight * x */
} NormBackwardArgs;

/* Adds the vector to every row in place, or multiplies every row by it. */
typedef struct {
    Tensor x;      /* [tokens, columns]; logits are fp32 even where the vector is bf16 */
    Tensor vector; /* [columns, 1] */
    bool multiplies;
} BiasOrScaleArgs;

typedef struct {
    GradientAccumulator accumulator; /* [columns, 1] */
    Tensor d_out;                    /* [tokens, columns] */
} BiasBackwardArgs;
