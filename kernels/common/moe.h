/* The scalar rules of MoE routing, and the lookup of an expert's rows and weights, which all backends share. */
#pragma once

#include "kernels/common/elements.h"

/* Returns a token's row of `topk_ids` or of a row map, which are contiguous. */
HOST_DEVICE int32_t *topk_row(Tensor tensor, int64_t token)
{
    return (int32_t *)tensor.data + token * tensor.columns;
}

/* The router takes experts in order of priority, which is the score plus the bias. */
typedef struct {
    float priority;
    int32_t expert;
} ExpertCandidate;

/* A NaN comes last, so that a token always has its experts. */
HOST_DEVICE ExpertCandidate expert_candidate(const RouterForwardArgs *args, float score, int32_t expert)
{
    float priority = args->bias.data ? score + ((const float *)args->bias.data)[expert] : score;
    ExpertCandidate candidate = {larger_of(-INFINITY, priority), expert};
    return candidate;
}

HOST_DEVICE bool expert_precedes(ExpertCandidate a, ExpertCandidate b)
{
    return a.priority > b.priority || (a.priority == b.priority && a.expert < b.expert);
}

/* Returns the gradient of a chosen expert's logit, where `mean` is the sum of weight * d_weight over the token's
 * choices. Dividing by the chosen scores cancels a softmax's own divisor, so no other logit has a gradient. */
HOST_DEVICE float router_logit_gradient(RouterScoring scoring, float score, float weight, float d_weight, float mean)
{
    float gradient = weight * (d_weight - mean);
    return scoring == SCORING_SIGMOID ? gradient * (1.0f - score) : gradient;
}

/* Returns the routed rows of `count` gradient blocks from `block` on. Expert e's block b has the number e * blocks +
 * b. */
HOST_DEVICE Range expert_block_rows(const ExpertGroups *groups, int64_t block, int64_t count)
{
    int64_t first = index_at(groups->offsets, block);
    Range rows = {first, index_at(groups->offsets, block + count) - first};
    return rows;
}

/* Returns an expert's routed rows. */
HOST_DEVICE Range expert_rows(const ExpertGroups *groups, int64_t expert)
{
    return expert_block_rows(groups, expert * groups->blocks, groups->blocks);
}

/* Returns the rows of `expert_weights` that hold an expert's matrix. */
HOST_DEVICE Range expert_weight_rows(const GroupedMatmulArgs *args, int64_t expert)
{
    int64_t count = args->b_transposed ? args->out.columns : args->a.columns;
    Range rows = {expert * (args->expert_weights.in_panels ? round_up(count, PANEL_ROWS) : count), count};
    return rows;
}

/* Returns one expert's part of a grouped matmul, as a dense one. */
static inline MatmulArgs expert_matmul_args(const GroupedMatmulArgs *args, int64_t expert)
{
    Range rows = expert_rows(&args->groups, expert);
    MatmulArgs matmul = {.out = tensor_slice_rows(args->out, rows),
                         .a = tensor_slice_rows(args->a, rows),
                         .b = tensor_slice_rows(args->expert_weights, expert_weight_rows(args, expert)),
                         .b_transposed = args->b_transposed,
                         .inner = partitioned_axis_whole(args->a.columns),
                         .accumulates = args->accumulates};
    return matmul;
}

/* Multiplies the finished sums of a b^T by the scales of b's rows, if b is in int8. */
static inline void int8_scales_apply(const MatmulArgs *args)
{
    if (args->b.dtype != DTYPE_I8 || !args->b_transposed)
        return;
    for (int64_t i = 0; i < args->out.rows; i++)
        for (int64_t j = 0; j < args->out.columns; j++)
            float_row(args->out, i)[j] *= *panel_scale(args->b, j, 0);
}
