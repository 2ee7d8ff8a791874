/* The arguments of the kernels of a mixture of experts (MoE). The router picks each token's top_k experts,
 * moe_sort_tokens orders those pairs by expert, moe_dispatch permutes the hidden states into that order, the grouped
 * matmuls of matmul.h run the experts, and moe_combine sums their outputs for each token. */
#pragma once

#include "kernels/leaves.h"
#include "kernels/ops/gradient.h"

enum { MAX_EXPERTS = 1024 };

typedef enum {
    SCORING_SOFTMAX,
    SCORING_SIGMOID,
} RouterScoring;

/* This is what a router decides. Its tensors are contiguous, and none is bf16 in any numerics. */
typedef struct {
    Tensor scores;       /* [tokens, experts] */
    Tensor topk_ids;     /* [tokens, top_k] int32, ascending in each row */
    Tensor topk_weights; /* [tokens, top_k]: the chosen experts' scores, divided by their sum */
    RouterScoring scoring;
} Routing;

/* Chooses the experts whose score plus bias is highest. Ties go to the lower index. */
typedef struct {
    Routing routing; /* the output */
    Tensor logits;   /* [tokens, experts] */
    Tensor bias;     /* [experts, 1] fp32, optional: it changes the choice, but not the weights */
} RouterForwardArgs;

typedef struct {
    Tensor d_logits;       /* [tokens, experts] */
    Tensor d_topk_weights; /* [tokens, top_k] */
    Tensor d_prior;        /* fp32, optional: the gradient that the logits had already, which is added to d_logits */
    Routing routing;
} RouterBackwardArgs;

/* Adds the number of tokens that chose each expert to `counts`, leaving out those whose target is IGNORE_INDEX. */
typedef struct {
    Tensor counts;   /* [sequences, experts] int64 */
    Tensor topk_ids; /* [tokens, top_k] int32 */
    Tensor targets;  /* [tokens, 1] int32 */
} MoeCountTokensArgs;

/* Computes the auxiliary load-balancing loss and its gradient. A token's loss is scale * sum(probability * fraction),
 * where an expert's fraction is its part of its sequence's counts. It is 0 if the target is IGNORE_INDEX. */
typedef struct {
    Tensor losses;        /* [tokens, 1], fp32 in any numerics */
    Tensor d_logits;      /* [tokens, experts], fp32 in any numerics */
    Tensor probabilities; /* [tokens, experts] fp32: the softmax of the logits */
    Tensor counts;        /* [sequences, experts] int64 */
    Tensor targets;       /* [tokens, 1] int32 */
    float scale;
} LoadBalancingLossArgs;

/* A routed row stands for one token's choice of one of this rank's experts. Routed rows are sorted by expert and then
 * by token, so those of expert e and gradient block b start at offsets[e * blocks + b], and the last offset is their
 * number. A tensor of routed rows has capacity for the most that there can be, and kernels write no row beyond the last
 * offset. */
typedef struct {
    Tensor offsets;  /* [experts * blocks + 1, 1] int32 */
    int64_t experts; /* on this rank */
    int64_t blocks;  /* the gradient blocks of the tokens */
} ExpertGroups;

/* Fills the groups' offsets and the row map. */
typedef struct {
    ExpertGroups groups;
    Tensor row_map;       /* [tokens, top_k] int32: each choice's routed row, or -1 for another rank's expert */
    Tensor topk_ids;      /* [tokens, top_k] int32 */
    int64_t first_expert; /* the first that this rank holds */
} MoeSortTokensArgs;

/* Copies each token's row of x to its routed rows, times the choice's weight if there are weights. With the last two
 * tensors it is the backward pass of moe_combine: d_topk_weights takes the dot products of x with the experts' outputs,
 * and -0 for other ranks' experts. */
typedef struct {
    Tensor routed;         /* [routed rows, hidden] */
    Tensor x;              /* [tokens, hidden] */
    Tensor row_map;        /* [tokens, top_k] int32 */
    Tensor topk_weights;   /* [tokens, top_k], optional */
    Tensor d_topk_weights; /* [tokens, top_k], optional */
    Tensor expert_outputs; /* [routed rows, hidden], optional */
} MoeDispatchArgs;

/* Sums each token's routed rows, times their weights if there are any. The experts of a leaf form one chain, and a leaf
 * of which the token chose no expert gives -0. */
typedef struct {
    Tensor out;          /* [tokens, hidden] */
    Tensor routed;       /* [routed rows, hidden] */
    Tensor row_map;      /* [tokens, top_k] int32 */
    Tensor topk_weights; /* [tokens, top_k], optional */
    Tensor topk_ids;     /* [tokens, top_k] int32 */
    PartitionedAxis experts;
} MoeCombineArgs;
