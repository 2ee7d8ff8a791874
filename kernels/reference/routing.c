/* The router of a mixture of experts (Shazeer and others), and the loss that balances its load (Fedus and others). */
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

/* The last of those that are chosen. */
static Candidate threshold_find(const RouterForwardArgs *args, const float *scores)
{
    Candidate last = {INFINITY, -1};
    for (int64_t round = 0; round < args->routing.topk_ids.columns; round++) {
        Candidate best = {-INFINITY, MAX_EXPERTS};
        for (int32_t e = 0; e < args->logits.columns; e++) {
            Candidate candidate = candidate_of(args, scores[e], e);
            if (candidate_precedes(last, candidate) && candidate_precedes(candidate, best))
                best = candidate;
        }
        last = best;
    }
    return last;
}

void reference_route_forward(Backend *backend, const RouterForwardArgs *args)
{
    const Routing *routing = &args->routing;
    for (int64_t token = 0; token < args->logits.rows; token++) {
        float *scores = float_row(routing->scores, token);
        int32_t *choices = choice_row(routing->topk_ids, token);
        scores_compute(routing->scoring, scores, float_row(args->logits, token), args->logits.columns);
        Candidate last = threshold_find(args, scores);
        LaneSum sum = {{0}};
        for (int32_t e = 0, chosen = 0; e < args->logits.columns; e++) {
            if (!candidate_precedes(last, candidate_of(args, scores[e], e))) {
                choices[chosen++] = e;
                sum.lanes[e % SUM_LANES] += scores[e];
            }
        }
        float total = lane_sum_total(sum);
        for (int64_t j = 0; j < routing->topk_ids.columns; j++)
            float_row(routing->topk_weights, token)[j] = scores[choices[j]] / total;
    }
}

void reference_route_backward(Backend *backend, const RouterBackwardArgs *args)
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
            int32_t e = choice_row(routing->topk_ids, token)[j];
            float score = float_row(routing->scores, token)[e];
            d_logits[e] += logit_gradient(routing->scoring, score, weights[j], d_weights[j], mean);
        }
    }
}

void reference_tally(Backend *backend, const MoeCountTokensArgs *args)
{
    for (int64_t token = 0; token < args->topk_ids.rows; token++)
        for (int64_t j = 0; j < args->topk_ids.columns && index_at(args->targets, token) != IGNORE_INDEX; j++)
            integer_row(args->counts, token / args->topk_ids.length)[choice_row(args->topk_ids, token)[j]]++;
}

void reference_balance(Backend *backend, const LoadBalancingLossArgs *args)
{
    int64_t experts = args->counts.columns;
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        const int64_t *counts = integer_row(args->counts, token / args->d_logits.length);
        const float *probabilities = float_row(args->probabilities, token);
        float *slopes = float_row(args->d_logits, token);
        int64_t total = 0;
        for (int64_t e = 0; e < experts; e++)
            total += counts[e];
        float factor = index_at(args->targets, token) == IGNORE_INDEX ? 0.0f : args->scale / (float)total;
        for (int64_t e = 0; e < experts; e++)
            slopes[e] = (float)counts[e] * factor;
        float loss = lane_dot(probabilities, slopes, experts);
        for (int64_t e = 0; e < experts; e++)
            slopes[e] = probabilities[e] * (slopes[e] - loss);
        *float_row(args->losses, token) = loss;
    }
}
