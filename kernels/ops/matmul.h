/* The arguments of the matmuls (GEMMs): dense ones, and the grouped matmuls of a MoE layer. */
#pragma once

#include "kernels/ops/moe.h"

/* out = a b, or out = a b^T. b may lie in panels, in any type of weights, but only in int8 or FP8 if `a` is bf16. The
 * result includes their scales, but for one case: an fp32 a b^T leaves int8's to the caller, since they multiply the
 * finished sum, of which other ranks may have parts. In a b, each int8 weight is first multiplied by its scale. */
typedef struct {
    Tensor out; /* [M, N] */
    Tensor a;   /* [M, K] */
    Tensor b;   /* [K, N], or [N, K] if transposed */
    bool b_transposed;
    PartitionedAxis inner; /* the leaves of K, which fix the order of the sum */
    bool accumulates;      /* the finished sum is added to `out`; b may not lie in panels then */
} MatmulArgs;

/* accumulator += d_out^T x, one gradient block at a time. */
typedef struct {
    GradientAccumulator accumulator; /* [out_features, in_features] */
    Tensor d_out;                    /* [tokens, out_features] */
    Tensor x;                        /* [tokens, in_features] */
    bool overwrites;                 /* only for fp32 sums: their old values are not read */
} WeightGradientArgs;

/* Multiplies each expert's rows of `a` by that expert's matrix, or by its transpose. Every result is one chain, and so
 * is finished and always includes int8's scales. */
typedef struct {
    Tensor out; /* [routed rows, N] */
    Tensor a;   /* [routed rows, K] */
    /* [experts * K, N], or [experts * N, K] if transposed. In panels, each expert starts on a new panel. */
    Tensor expert_weights;
    bool b_transposed;
    ExpertGroups groups;
    bool accumulates; /* as in a dense matmul */
} GroupedMatmulArgs;

/* Adds d_out^T x over each expert's rows to that expert's part of the accumulator, one gradient block at a time. */
typedef struct {
    GradientAccumulator accumulator; /* [experts * out_features, in_features] */
    Tensor d_out;                    /* [routed rows, out_features] */
    Tensor x;                        /* [routed rows, in_features] */
    ExpertGroups groups;
    bool overwrites; /* only for fp32 sums: their old values are not read */
} GroupedWeightGradientArgs;
