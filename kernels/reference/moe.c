/* A mixture of experts (MoE; Shazeer and others): the top-k router, the load-balancing loss (Fedus and others), and
 * the dispatch and combine of tokens. */
#include "kernels/common/moe.h"
#include "kernels/reference/reference.h"

static void scores_compute(RouterScoring scoring, float *scores, const float *logits, int64_t experts)
{
    if (scoring == SCORING_SIGMOID) {
        for (int64_t e = 0; e < experts; e++)
            scores[e] = 1.0f / (1.0f + portable_expf(-logits[e]));
        return;
    }
    float maximum = -INFINITY;
    for (int64_t e = 0; e < experts; e++)
        maximum = larger_of(maximum, logits[e]);
    LaneSum sum = {{0}};
    for (int64_t e = 0; e < experts; e++) {
        scores[e] = portable_expf(logits[e] - maximum);
        sum.lanes[e % SUM_LANES] += scores[e];
    }
    float total = lane_sum_total(sum);
    for (int64_t e = 0; e < experts; e++)
        scores[e] /= total;
}

/* Returns the last of the top_k experts. */
static ExpertCandidate last_expert_find(const RouterForwardArgs *args, const float *scores)
{
    ExpertCandidate last = {INFINITY, -1};
    for (int64_t round = 0; round < args->routing.topk_ids.columns; round++) {
        ExpertCandidate best = {-INFINITY, MAX_EXPERTS};
        for (int32_t e = 0; e < args->logits.columns; e++) {
            ExpertCandidate candidate = expert_candidate(args, scores[e], e);
            if (expert_precedes(last, candidate) && expert_precedes(candidate, best))
                best = candidate;
        }
        last = best;
    }
    return last;
}

void reference_router_forward(Backend *backend, const RouterForwardArgs *args)
{
    const Routing *routing = &args->routing;
    for (int64_t token = 0; token < args->logits.rows; token++) {
        float *scores = float_row(routing->scores, token);
        int32_t *topk_ids = topk_row(routing->topk_ids, token);
        scores_compute(routing->scoring, scores, float_row(args->logits, token), args->logits.columns);
        ExpertCandidate last = last_expert_find(args, scores);
        LaneSum sum = {{0}};
        int64_t chosen = 0;
        for (int32_t e = 0; e < args->logits.columns; e++) {
            if (!expert_precedes(last, expert_candidate(args, scores[e], e))) {
                topk_ids[chosen++] = e;
                sum.lanes[e % SUM_LANES] += scores[e];
            }
        }
        float total = lane_sum_total(sum);
        for (int64_t j = 0; j < routing->topk_ids.columns; j++)
            float_row(routing->topk_weights, token)[j] = scores[topk_ids[j]] / total;
    }
}

void reference_router_backward(Backend *backend, const RouterBackwardArgs *args)
{
    const Routing *routing = &args->routing;
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        const float *weights = float_row(routing->topk_weights, token);
        const float *d_weights = float_row(args->d_topk_weights, token);
        float *d_logits = float_row(args->d_logits, token);
        float mean = lane_dot(weights, d_weights, routing->topk_weights.columns);
        for (int64_t e = 0; e < args->d_logits.columns; e++)
            d_logits[e] = args->d_prior.data ? float_row(args->d_prior, token)[e] : 0.0f;
        for (int64_t j = 0; j < routing->topk_ids.columns; j++) {
            int32_t e = topk_row(routing->topk_ids, token)[j];
            float score = float_row(routing->scores, token)[e];
            d_logits[e] += router_logit_gradient(routing->scoring, score, weights[j], d_weights[j], mean);
        }
    }
}

void reference_moe_count_tokens(Backend *backend, const MoeCountTokensArgs *args)
{
    for (int64_t token = 0; token < args->topk_ids.rows; token++) {
        if (index_at(args->targets, token) == IGNORE_INDEX)
            continue;
        int64_t *counts = integer_row(args->counts, token / args->topk_ids.length);
        for (int64_t j = 0; j < args->topk_ids.columns; j++)
            counts[topk_row(args->topk_ids, token)[j]]++;
    }
}

void reference_load_balancing_loss(Backend *backend, const LoadBalancingLossArgs *args)
{
    int64_t experts = args->counts.columns;
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        const int64_t *counts = integer_row(args->counts, token / args->d_logits.length);
        const float *probabilities = float_row(args->probabilities, token);
        float *gradients = float_row(args->d_logits, token);
        int64_t total = 0;
        for (int64_t e = 0; e < experts; e++)
            total += counts[e];
        float factor = index_at(args->targets, token) == IGNORE_INDEX ? 0.0f : args->scale / (float)total;
        for (int64_t e = 0; e < experts; e++)
            gradients[e] = (float)counts[e] * factor;
        float loss = lane_dot(probabilities, gradients, experts);
        for (int64_t e = 0; e < experts; e++)
            gradients[e] = probabilities[e] * (gradients[e] - loss);
        *float_row(args->losses, token) = loss;
    }
}

void reference_moe_sort_tokens(Backend *backend, const MoeSortTokensArgs *args)
{
    Tensor topk_ids = args->topk_ids;
    Range local = {args->first_expert, args->groups.experts};
    int64_t blocks = args->groups.blocks;
    int32_t *offsets = args->groups.offsets.data;
    const int32_t *chosen = topk_ids.data;
    int32_t *row_map = args->row_map.data;

    /* This is a counting sort. Each offset first counts its rows, then becomes their end, and is counted back down
     * to their start. Until then, the row map holds the index of each choice's offset. */
    memset(offsets, 0, (size_t)tensor_bytes(args->groups.offsets));
    int64_t blocks_per_sequence = ceil_div(topk_ids.length, GRADIENT_BLOCK_ROWS);
    for (int64_t token = 0; token < topk_ids.rows; token++) {
        int64_t block = token / topk_ids.length * blocks_per_sequence + token % topk_ids.length / GRADIENT_BLOCK_ROWS;
        for (int64_t i = token * topk_ids.columns; i < (token + 1) * topk_ids.columns; i++) {
            row_map[i] = range_contains(local, chosen[i]) ? (int32_t)((chosen[i] - local.first) * blocks + block) : -1;
            if (row_map[i] >= 0)
                offsets[row_map[i]]++;
        }
    }
    for (int64_t i = 0; i < local.count * blocks; i++)
        offsets[i + 1] += offsets[i];
    for (int64_t i = tensor_numel(topk_ids) - 1; i >= 0; i--)
        if (row_map[i] >= 0)
            row_map[i] = --offsets[row_map[i]];
}

void reference_moe_dispatch(Backend *backend, const MoeDispatchArgs *args)
{
    for (int64_t token = 0; token < args->x.rows; token++) {
        const float *x = float_row(args->x, token);
        for (int64_t j = 0; j < args->row_map.columns; j++) {
            int32_t routed_row = topk_row(args->row_map, token)[j];
            float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
            for (int64_t i = 0; routed_row >= 0 && i < args->x.columns; i++)
                float_row(args->routed, routed_row)[i] = x[i] * weight;
            if (args->d_topk_weights.data)
                float_row(args->d_topk_weights, token)[j] =
                    routed_row < 0 ? -0.0f : lane_dot(x, float_row(args->expert_outputs, routed_row), args->x.columns);
        }
    }
}

static float tree_combine(const MoeCombineArgs *args, Range tree, int64_t token, int64_t column)
{
    if (tree.count > 1)
        return tree_combine(args, tree_left(tree), token, column) + tree_combine(args, tree_right(tree), token, column);
    Range experts = leaves_range((Leaves){args->experts.leaves.total, tree}, args->experts.extents[0]);
    float chain = 0.0f;
    bool chosen = false;
    for (int64_t j = 0; j < args->topk_ids.columns; j++) {
        if (!range_contains(experts, topk_row(args->topk_ids, token)[j]))
            continue;
        float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
        chain = fmaf(weight, float_row(args->routed, topk_row(args->row_map, token)[j])[column], chain);
        chosen = true;
    }
    return chosen ? chain : -0.0f;
}

void reference_moe_combine(Backend *backend, const MoeCombineArgs *args)
{
    for (int64_t token = 0; token < args->out.rows; token++)
        for (int64_t i = 0; i < args->out.columns; i++)
            float_row(args->out, token)[i] = tree_combine(args, args->experts.leaves.owned, token, i);
}
