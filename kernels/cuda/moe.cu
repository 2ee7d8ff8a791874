/* A mixture of experts (MoE): the router, the load-balancing loss, and the dispatch and combine of tokens. The
 * router computes in fp32 under either numerics. There a warp takes a token, and its lanes are the reference's
 * lanes. */
#include "kernels/cuda/common/leaf_tree.cuh"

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
    maximum = warp_reduce_max(maximum);
    float total = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP) {
        float exponential = portable_expf(load_one(logits + e) - maximum);
        store_one(scores + e, exponential);
        total += exponential;
    }
    total = warp_reduce_sum(total);
    for (int e = lane_index(); e < experts; e += WARP)
        store_one(scores + e, load_one(scores + e) / total);
}

/* Returns the last of the top_k experts. */
static DEVICE ExpertCandidate last_expert_find(const RouterForwardArgs &args, const float *scores)
{
    ExpertCandidate last = {INFINITY, -1};
    ROLLED
    for (int round = 0; round < args.routing.topk_ids.columns; round++) {
        ExpertCandidate best = {-INFINITY, MAX_EXPERTS};
        for (int e = lane_index(); e < args.logits.columns; e += WARP) {
            ExpertCandidate candidate = expert_candidate(&args, load_one(scores + e), e);
            if (expert_precedes(last, candidate) && expert_precedes(candidate, best))
                best = candidate;
        }
        UNROLLED
        for (int half = WARP / 2; half > 0; half /= 2) {
            ExpertCandidate other = {warp_shuffle_xor(best.priority, half), warp_shuffle_xor(best.expert, half)};
            if (expert_precedes(other, best))
                best = other;
        }
        last = best;
    }
    return last;
}

static KERNEL(THREADS, 1) router_kernel(BY_VALUE RouterForwardArgs args)
{
    const Routing &routing = args.routing;
    int64_t token = token_index();
    int experts = (int)args.logits.columns;
    if (token >= args.logits.rows)
        return;
    float *scores = element<float>(routing.scores, token);
    scores_compute(routing.scoring, scores, element<float>(args.logits, token), experts);
    ExpertCandidate last = last_expert_find(args, scores);
    auto is_chosen = [&](int e) {
        return e < experts && !expert_precedes(last, expert_candidate(&args, load_one(scores + e), e));
    };
    float total = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP)
        if (is_chosen(e))
            total += load_one(scores + e);
    total = warp_reduce_sum(total);
    for (int first = 0, chosen = 0; first < experts; first += WARP) {
        int e = first + lane_index();
        bool takes = is_chosen(e);
        int j = warp_compact_index(takes, chosen);
        if (takes) {
            global_store(element<int32_t>(routing.topk_ids, token, j), e);
            store_one(element<float>(routing.topk_weights, token, j), load_one(scores + e) / total);
        }
    }
}

void cuda_router_forward(Backend *backend, const RouterForwardArgs *args)
{
    LAUNCH(backend, router_kernel, over_tokens(args->logits), *args);
}

template <typename T> KERNEL(THREADS, 1) router_backward_kernel(BY_VALUE RouterBackwardArgs args)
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
    mean = warp_reduce_sum(mean);
    for (int e = lane_index(); e < args.d_logits.columns; e += WARP) {
        float gradient = args.d_prior.data ? load_one(element<float>(args.d_prior, token, e)) : 0.0f;
        for (int j = 0; j < routing.topk_ids.columns; j++)
            if (global_load(element<int32_t>(routing.topk_ids, token, j)) == e)
                gradient += router_logit_gradient(routing.scoring, load_one(element<float>(routing.scores, token, e)),
                                                  load_one(weights + j), load_one(d_weights + j), mean);
        store_one(element<T>(args.d_logits, token, e), gradient);
    }
}

void cuda_router_backward(Backend *backend, const RouterBackwardArgs *args)
{
    auto kernel = args->d_logits.dtype == DTYPE_BF16 ? router_backward_kernel<Bf16> : router_backward_kernel<float>;
    kernel_launch(backend, "launching router_backward_kernel", kernel, over_tokens(args->d_logits), *args);
}

static KERNEL(THREADS, 1) count_tokens_kernel(BY_VALUE MoeCountTokensArgs args)
{
    auto [token, j, count] = piece_at<1>(args.topk_ids, thread_index());
    if (count && index_at(args.targets, token) != IGNORE_INDEX)
        atomic_add(element<int64_t>(args.counts, token / args.topk_ids.length,
                                    global_load(element<int32_t>(args.topk_ids, token, j))),
                   1);
}

void cuda_moe_count_tokens(Backend *backend, const MoeCountTokensArgs *args)
{
    LAUNCH(backend, count_tokens_kernel, over_pieces<1>(args->topk_ids), *args);
}

static KERNEL(THREADS, 1) load_balancing_loss_kernel(BY_VALUE LoadBalancingLossArgs args)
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
    total = warp_reduce_sum(total);
    float factor = index_at(args.targets, token) == IGNORE_INDEX ? 0.0f : args.scale / (float)total;
    float loss = 0.0f;
    for (int e = lane_index(); e < experts; e += WARP)
        loss = fmaf(load_one(probabilities + e), (float)global_load(counts + e) * factor, loss);
    loss = warp_reduce_sum(loss);
    for (int e = lane_index(); e < experts; e += WARP)
        store_one(element<float>(args.d_logits, token, e),
                  load_one(probabilities + e) * ((float)global_load(counts + e) * factor - loss));
    if (lane_index() == 0)
        store_one(element<float>(args.losses, token), loss);
}

void cuda_load_balancing_loss(Backend *backend, const LoadBalancingLossArgs *args)
{
    LAUNCH(backend, load_balancing_loss_kernel, over_tokens(args->d_logits), *args);
}

static KERNEL(THREADS, 1) row_map_clear_kernel(BY_VALUE Tensor row_map)
{
    if (thread_index() < row_map.rows * row_map.columns)
        global_store(topk_row(row_map, 0) + thread_index(), -1);
}

/* A warp looks for one expert in one gradient block of tokens. The first launch counts its rows. Once the counts
 * have become offsets, the second assigns the rows. */
template <bool WRITES_ROW_MAP> KERNEL(THREADS, 1) sort_tokens_kernel(BY_VALUE MoeSortTokensArgs args)
{
    int index = (int)(thread_index() / WARP);
    int blocks = (int)args.groups.blocks;
    if (index >= args.groups.experts * blocks)
        return;
    int expert = (int)args.first_expert + index / blocks;
    Range tokens = gradient_block_by_index(args.topk_ids, index % blocks);
    int32_t *offset = element<int32_t>(args.groups.offsets, index);
    const int32_t *topk_ids = topk_row(args.topk_ids, tokens.first);
    int next = WRITES_ROW_MAP ? global_load(offset) : 0;
    for (int first = 0, count = (int)(tokens.count * args.topk_ids.columns); first < count; first += WARP) {
        int at = first + lane_index();
        bool chose = at < count && global_load(topk_ids + at) == expert;
        int routed_row = warp_compact_index(chose, next);
        if (WRITES_ROW_MAP && chose)
            global_store(topk_row(args.row_map, tokens.first) + at, routed_row);
    }
    if (!WRITES_ROW_MAP && lane_index() == 0)
        global_store(offset, next);
}

/* One thread block runs an exclusive scan, which replaces each count with the sum of those before it. The last entry
 * has no count. */
static KERNEL(THREADS, 1) offsets_scan_kernel(BY_VALUE Tensor offsets)
{
    auto &totals = shared_memory<Pack<int32_t, THREADS>>();
    Range own = range_split(offsets.rows - 1, THREADS, threadIdx.x);
    int32_t sum = 0;
    for (int64_t i = own.first; i < range_end(own); i++)
        sum += global_load(element<int32_t>(offsets, i));
    totals.at[threadIdx.x] = sum;
    block_sync();
    sum = 0;
    for (int thread = 0; thread < (int)threadIdx.x; thread++)
        sum += totals.at[thread];
    for (int64_t i = own.first; i < range_end(own); i++) {
        int32_t count = global_load(element<int32_t>(offsets, i));
        global_store(element<int32_t>(offsets, i), sum);
        sum += count;
    }
    if (threadIdx.x == THREADS - 1)
        global_store(element<int32_t>(offsets, offsets.rows - 1), sum);
}

void cuda_moe_sort_tokens(Backend *backend, const MoeSortTokensArgs *args)
{
    Launch warps = {ceil_div(args->groups.experts * args->groups.blocks, WARPS)};
    LAUNCH(backend, row_map_clear_kernel, over_pieces<1>(args->row_map), args->row_map);
    LAUNCH(backend, sort_tokens_kernel<false>, warps, *args);
    LAUNCH(backend, offsets_scan_kernel,
           Launch{.blocks = 1, .grid_y = 1, .threads = THREADS, .shared_bytes = sizeof(Pack<int32_t, THREADS>)},
           args->groups.offsets);
    LAUNCH(backend, sort_tokens_kernel<true>, warps, *args);
}

static DEVICE float choice_weight(const Tensor &weights, int64_t token, int64_t j)
{
    return weights.data ? load_one(element<float>(weights, token, j)) : 1.0f;
}

/* A warp takes one choice. */
template <typename T, int N> KERNEL(THREADS, 1) dispatch_kernel(BY_VALUE MoeDispatchArgs args)
{
    auto [token, j, present] = piece_at<1>(args.row_map, thread_index() / WARP);
    if (!present)
        return;
    int routed_row = global_load(element<int32_t>(args.row_map, token, j));
    float weight = choice_weight(args.topk_weights, token, j);
    float dot = 0.0f;
    for (int64_t column = lane_index() * N; routed_row >= 0 && column < args.x.columns; column += WARP * N) {
        int64_t count = args.x.columns - column;
        Floats<N> values = load_some<N>(element<T>(args.x, token, column), count);
        if (args.d_topk_weights.data) {
            Floats<N> results = load_some<N>(element<T>(args.expert_outputs, routed_row, column), count);
            FOR_EACH (i, N)
                dot = fmaf(values.at[i], results.at[i], dot);
        }
        FOR_EACH (i, N)
            values.at[i] *= weight;
        store_some(element<T>(args.routed, routed_row, column), values, count);
    }
    if (!args.d_topk_weights.data)
        return;
    dot = warp_reduce_sum(dot);
    if (lane_index() == 0)
        store_one(element<float>(args.d_topk_weights, token, j), routed_row < 0 ? -0.0f : dot);
}

void cuda_moe_dispatch(Backend *backend, const MoeDispatchArgs *args)
{
    dispatch_packing<ROW_SUM_FLOATS>(args->x.dtype, are_aligned(args->routed, args->x, args->expert_outputs),
                                     [&]<typename T, int N>(Packing<T, N>) {
                                         Launch warps = {ceil_div(tensor_numel(args->row_map), WARPS)};
                                         LAUNCH(backend, (dispatch_kernel<T, N>), warps, *args);
                                     });
}

/* The choices ascend, so each leaf takes them up where the one before has stopped. */
static KERNEL(THREADS, 1) combine_kernel(BY_VALUE MoeCombineArgs args, BY_VALUE LeafRuns runs, int first_expert)
{
    Piece piece = piece_at<1>(args.out, thread_index());
    if (!piece.count)
        return;
    int j = 0;
    auto leaf_chain = [&](int leaf) {
        float chain = 0.0f;
        bool chosen = false;
        for (int end = first_expert + runs.bounds[0][leaf + 1];
             j < args.topk_ids.columns && global_load(element<int32_t>(args.topk_ids, piece.row, j)) < end; j++) {
            int routed_row = global_load(element<int32_t>(args.row_map, piece.row, j));
            if (routed_row < 0)
                continue;
            float value = load_one(element<float>(args.routed, routed_row, piece.column));
            chain = fmaf(choice_weight(args.topk_weights, piece.row, j), value, chain);
            chosen = true;
        }
        return chosen ? chain : -0.0f;
    };
    store_one(element<float>(args.out, piece.row, piece.column), leaf_tree_reduce(runs.tree, REDUCE_SUM, leaf_chain));
}

template <int N> KERNEL(THREADS, 1) combine_bf16_kernel(BY_VALUE MoeCombineArgs args)
{
    auto [token, column, count] = piece_at<N>(args.out, thread_index());
    if (!count)
        return;
    Floats<N> sums = {};
    for (int j = 0; j < args.row_map.columns; j++) {
        int routed_row = global_load(element<int32_t>(args.row_map, token, j));
        if (routed_row < 0)
            continue;
        float weight = choice_weight(args.topk_weights, token, j);
        Floats<N> values = load_some<N>(element<Bf16>(args.routed, routed_row, column), count);
        FOR_EACH (i, N)
            sums.at[i] = fmaf(weight, values.at[i], sums.at[i]);
    }
    store_some(element<Bf16>(args.out, token, column), sums, count);
}

void cuda_moe_combine(Backend *backend, const MoeCombineArgs *args)
{
    if (args->out.dtype == DTYPE_F32)
        LAUNCH(backend, combine_kernel, over_pieces<1>(args->out), *args, leaf_runs_create(args->experts),
               (int)leaves_range(args->experts.leaves, args->experts.extents[0]).first);
    else if (are_aligned(args->out, args->routed))
        LAUNCH(backend, combine_bf16_kernel<8>, over_pieces<8>(args->out), *args);
    else
        LAUNCH(backend, combine_bf16_kernel<1>, over_pieces<1>(args->out), *args);
}
