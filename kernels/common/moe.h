/* The scalar rules of routing, and the way to an expert's rows and weights, which all back ends share. */
#pragma once

#include "kernels/common/elements.h"

/* Of a dense tensor of choices or of places. */
HOST_DEVICE int32_t *choice_row(Tensor tensor, int64_t token)
{
    return (int32_t *)tensor.data + token * tensor.columns;
}

/* An expert in the order of choosing. */
typedef struct {
    float merit;
    int32_t expert;
} Candidate;

/* A NaN comes last, so that a token always has its experts. */
HOST_DEVICE Candidate candidate_of(const RouterForwardArgs *args, float score, int32_t expert)
{
    float merit = args->bias.data ? score + ((const float *)args->bias.data)[expert] : score;
    Candidate candidate = {larger_of(-INFINITY, merit), expert};
    return candidate;
}

HOST_DEVICE bool candidate_precedes(Candidate a, Candidate b)
{
    return a.merit > b.merit || (a.merit == b.merit && a.expert < b.expert);
}

/* Of a chosen expert's logit, where `mean` is the sum of weight * d_weight over the token's choices. Dividing by the
 * chosen scores cancels a softmax's own divisor, so no other logit has a gradient. */
HOST_DEVICE float logit_gradient(RouterScoring scoring, float score, float weight, float d_weight, float mean)
{
    float gradient = weight * (d_weight - mean);
    return scoring == SCORING_SIGMOID ? gradient * (1.0f - score) : gradient;
}

/* The routed rows of `count` blocks, which are numbered through the experts. */
HOST_DEVICE Range groups_span(const ExpertGroups *groups, int64_t block, int64_t count)
{
    int64_t first = index_at(groups->offsets, block);
    Range rows = {first, index_at(groups->offsets, block + count) - first};
    return rows;
}

HOST_DEVICE Range group_rows(const ExpertGroups *groups, int64_t expert)
{
    return groups_span(groups, expert * groups->blocks, groups->blocks);
}

/* The rows of an expert's matrix within the stack. */
HOST_DEVICE Range stack_rows(const GroupedMatmulArgs *args, int64_t expert)
{
    int64_t count = args->b_transposed ? args->out.columns : args->a.columns;
    Range rows = {expert * (args->expert_weights.in_panels ? round_up(count, PANEL_ROWS) : count), count};
    return rows;
}

/* One expert's part, as an ordinary product. */
static inline MatmulArgs expert_product(const GroupedMatmulArgs *args, int64_t expert)
{
    Range rows = group_rows(&args->groups, expert);
    MatmulArgs product = {.out = tensor_slice_rows(args->out, rows),
                          .a = tensor_slice_rows(args->a, rows),
                          .b = tensor_slice_rows(args->expert_weights, stack_rows(args, expert)),
                          .b_transposed = args->b_transposed,
                          .inner = partitioned_axis_whole(args->a.columns)};
    return product;
}
