/* The arguments of the vocabulary-parallel cross-entropy loss. It takes three kernels, and between them the
 * tensor-parallel ranks all-reduce first the maxima and then the totals. */
#pragma once

#include "kernels/leaves.h"
#include "kernels/ops/gradient.h"

typedef struct {
    Tensor maxima; /* [tokens, 1], fp32 in any numerics */
    Tensor x;      /* [tokens, local vocab] */
} RowMaxArgs;

/* Replaces the logits with exp(logit - maximum), and sums those. */
typedef struct {
    Tensor logits; /* [tokens, local vocab] */
    /* [tokens, 2] fp32. Column 0 is the sum over this rank's leaves. Column 1 is the target's logit minus the maximum,
     * or -0 if this rank does not hold the target. */
    Tensor totals;
    Tensor maxima;  /* [tokens, 1] */
    Tensor targets; /* [tokens, 1] int32 */
    PartitionedAxis vocab_axis;
} SoftmaxSumsArgs;

/* Adds scale * loss to the accumulator for each token whose target is not IGNORE_INDEX. If asked, it also replaces the
 * exponentials with the gradient of the logits.
 *
 * With `weights`, each token has its own scale. The kernel then leaves the accumulator alone, and gives each target's
 * log-probability instead, with the bits that the sampling kernel gives it. */
typedef struct {
    GradientAccumulator loss; /* [1, 1], int64 in any numerics */
    Tensor exponentials;      /* [tokens, local vocab] */
    Tensor totals;            /* [tokens, 2], over the whole vocabulary */
    Tensor targets;           /* [tokens, 1] int32 */
    Tensor weights;           /* [tokens, 1] fp32; optional */
    Tensor logprobs;          /* [tokens, 1] fp32, the output that goes with `weights`; 0 for IGNORE_INDEX */
    int64_t first_id;         /* the id of this rank's first column */
    float scale;
    bool wants_gradient;
} CrossEntropyArgs;
