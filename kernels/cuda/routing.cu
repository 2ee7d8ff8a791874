/* The router, in floats under either numerics. A warp takes a token, and its lanes are the reference's lanes. */
#include "kernels/cuda/kernel.cuh"

static Launch over_tokens(const Tensor &tensor)
{
    return {ceil_div(tensor.rows, WARPS)};
}

static DEVICE int64_t token_index()
{
    return thread_index() / WARP;
}

/* Each lane later reads only the scores that it wrote. */
static DEVICE void scores_compute(RouterScoring scoring, float *scores, const float *logits, int experts)
{
    if (scoring == SCORING_SIGMOID) {
        for (int e = lane_index(); e < experts; e += WARP)
            store_one(scores + e, 1.0f / (1.0f + portable_expf(-load_one(logits + e))));
        return;
    }
    float maximum = -INFINITY;
    for (int e = lane_index(); e < experts; e += WARP)
        maximum = larger_of(maximum, load_one(logits + e));
    maximum = lanes_max(maximum);
    float total = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP) {
        float exponential = portable_expf(load_one(logits + e) - maximum);
        store_one(scores + e, exponential);
        total += exponential;
    }
    total = lanes_sum(total);
    for (int e = lane_index(); e < experts; e += WARP)
        store_one(scores + e, load_one(scores + e) / total);
}

/* The last of those that are chosen. */
static DEVICE Candidate threshold_find(const RouterForwardArgs &args, const float *scores)
{
    Candidate last = {INFINITY, -1};
    ROLLED
    for (int round = 0; round < args.routing.topk_ids.columns; round++) {
        Candidate best = {-INFINITY, MAX_EXPERTS};
        for (int e = lane_index(); e < args.logits.columns; e += WARP) {
            Candidate candidate = candidate_of(&args, load_one(scores + e), e);
            if (candidate_precedes(last, candidate) && candidate_precedes(candidate, best))
                best = candidate;
        }
        UNROLLED
        for (int half = WARP / 2; half > 0; half /= 2) {
            Candidate other = {warp_swap(best.merit, half), warp_swap(best.expert, half)};
            if (candidate_precedes(other, best))
                best = other;
        }
        last = best;
    }
    return last;
}

static KERNEL(THREADS, 1) tokens_route(BY_VALUE RouterForwardArgs args)
{
    const Routing &routing = args.routing;
    int64_t token = token_index();
    int experts = (int)args.logits.columns;
    if (token >= args.logits.rows)
        return;
    float *scores = element<float>(routing.scores, token);
    scores_compute(routing.scoring, scores, element<float>(args.logits, token), experts);
    Candidate last = threshold_find(args, scores);
    auto is_chosen = [&](int e) {
        return e < experts && !candidate_precedes(last, candidate_of(&args, load_one(scores + e), e));
    };
    float total = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP)
        if (is_chosen(e))
            total += load_one(scores + e);
    total = lanes_sum(total);
    for (int first = 0, chosen = 0; first < experts; first += WARP) {
        int e = first + lane_index();
        bool takes = is_chosen(e);
        int j = warp_queue(takes, chosen);
        if (takes) {
            global_store(element<int32_t>(routing.topk_ids, token, j), e);
            store_one(element<float>(routing.topk_weights, token, j), load_one(scores + e) / total);
        }
    }
}

void cuda_route_forward(Backend *backend, const RouterForwardArgs *args)
{
    LAUNCH(backend, tokens_route, over_tokens(args->logits), *args);
}

template <typename T> KERNEL(THREADS, 1) routes_differentiate(BY_VALUE RouterBackwardArgs args)
{
    const Routing &routing = args.routing;
    int64_t token = token_index();
    if (token >= args.d_logits.rows)
        return;
    const float *weights = element<float>(routing.topk_weights, token);
    const float *d_weights = element<float>(args.d_topk_weights, token);
    float mean = 0.0f;
    for (int j = lane_index(); j < routing.topk_weights.columns; j += WARP)
        mean = fmaf(load_one(weights + j), load_one(d_weights + j), mean);
    mean = lanes_sum(mean);
    for (int e = lane_index(); e < args.d_logits.columns; e += WARP) {
        float gradient = args.d_prior.data ? load_one(element<float>(args.d_prior, token, e)) : 0.0f;
        for (int j = 0; j < routing.topk_ids.columns; j++)
            if (global_load(element<int32_t>(routing.topk_ids, token, j)) == e)
                gradient += logit_gradient(routing.scoring, load_one(element<float>(routing.scores, token, e)),
                                           load_one(weights + j), load_one(d_weights + j), mean);
        store_one(element<T>(args.d_logits, token, e), gradient);
    }
}

void cuda_route_backward(Backend *backend, const RouterBackwardArgs *args)
{
    auto kernel = args->d_logits.dtype == DTYPE_BF16 ? routes_differentiate<Bf16> : routes_differentiate<float>;
    kernel_launch(backend, "launching routes_differentiate", kernel, over_tokens(args->d_logits), *args);
}

static KERNEL(THREADS, 1) choices_tally(BY_VALUE MoeCountTokensArgs args)
{
    auto [token, j, count] = piece_at<1>(args.topk_ids, thread_index());
    if (count && index_at(args.targets, token) != IGNORE_INDEX)
        atomic_add(element<int64_t>(args.counts, token / args.topk_ids.length,
                                    global_load(element<int32_t>(args.topk_ids, token, j))),
                   1);
}

void cuda_tally(Backend *backend, const MoeCountTokensArgs *args)
{
    LAUNCH(backend, choices_tally, over_pieces<1>(args->topk_ids), *args);
}

static KERNEL(THREADS, 1) tokens_balance(BY_VALUE LoadBalancingLossArgs args)
{
    int64_t token = token_index();
    int experts = (int)args.counts.columns;
    if (token >= args.d_logits.rows)
        return;
    const int64_t *counts = element<int64_t>(args.counts, token / args.d_logits.length);
    const float *probabilities = element<float>(args.probabilities, token);
    int64_t total = 0;
    for (int e = lane_index(); e < experts; e += WARP)
        total += global_load(counts + e);
    total = lanes_sum(total);
    float factor = index_at(args.targets, token) == IGNORE_INDEX ? 0.0f : args.scale / (float)total;
    float loss = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP)
        loss = fmaf(load_one(probabilities + e), (float)global_load(counts + e) * factor, loss);
    loss = lanes_sum(loss);
    for (int e = lane_index(); e < experts; e += WARP)
        store_one(element<float>(args.d_logits, token, e),
                  load_one(probabilities + e) * ((float)global_load(counts + e) * factor - loss));
    if (lane_index() == 0)
        store_one(element<float>(args.losses, token), loss);
}

void cuda_balance(Backend *backend, const LoadBalancingLossArgs *args)
{
    LAUNCH(backend, tokens_balance, over_tokens(args->d_logits), *args);
}
