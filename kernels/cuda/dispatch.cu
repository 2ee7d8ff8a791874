/* From tokens to the rows of their experts, and back. */
#include "kernels/cuda/tree.cuh"

static KERNEL(THREADS, 1) places_empty(BY_VALUE Tensor places)
{
    if (thread_index() < places.rows * places.columns)
        global_store(choice_row(places, 0) + thread_index(), -1);
}

/* A warp looks for one expert in one block of tokens: first to count its rows, and once the counts have become bounds,
 * to place them. */
template <bool PLACES> KERNEL(THREADS, 1) choices_sort(BY_VALUE MoeSortTokensArgs args)
{
    int index = (int)(thread_index() / WARP);
    int blocks = (int)args.groups.blocks;
    if (index >= args.groups.experts * blocks)
        return;
    int expert = (int)args.first_expert + index / blocks;
    Range tokens = block_numbered(args.topk_ids, index % blocks);
    int32_t *bound = element<int32_t>(args.groups.offsets, index);
    const int32_t *choices = choice_row(args.topk_ids, tokens.first);
    int next = PLACES ? global_load(bound) : 0;
    for (int first = 0, count = (int)(tokens.count * args.topk_ids.columns); first < count; first += WARP) {
        int at = first + lane_index();
        bool chose = at < count && global_load(choices + at) == expert;
        int place = warp_queue(chose, next);
        if (PLACES && chose)
            global_store(choice_row(args.row_map, tokens.first) + at, place);
    }
    if (!PLACES && lane_index() == 0)
        global_store(bound, next);
}

/* One block of threads replaces each count with the sum of those before it. The last entry has no count. */
static KERNEL(THREADS, 1) counts_accumulate(BY_VALUE Tensor bounds)
{
    auto &totals = shared_memory<Pack<int32_t, THREADS>>();
    Range own = range_split(bounds.rows - 1, THREADS, threadIdx.x);
    int32_t sum = 0;
    for (int64_t i = own.first; i < range_end(own); i++)
        sum += global_load(element<int32_t>(bounds, i));
    totals.at[threadIdx.x] = sum;
    block_sync();
    sum = 0;
    for (int thread = 0; thread < (int)threadIdx.x; thread++)
        sum += totals.at[thread];
    for (int64_t i = own.first; i < range_end(own); i++) {
        int32_t count = global_load(element<int32_t>(bounds, i));
        global_store(element<int32_t>(bounds, i), sum);
        sum += count;
    }
    if (threadIdx.x == THREADS - 1)
        global_store(element<int32_t>(bounds, bounds.rows - 1), sum);
}

void cuda_group(Backend *backend, const MoeSortTokensArgs *args)
{
    Launch warps = {ceil_div(args->groups.experts * args->groups.blocks, WARPS)};
    LAUNCH(backend, places_empty, over_pieces<1>(args->row_map), args->row_map);
    LAUNCH(backend, choices_sort<false>, warps, *args);
    LAUNCH(backend, counts_accumulate,
           Launch{.blocks = 1, .layers = 1, .threads = THREADS, .shared_bytes = sizeof(Pack<int32_t, THREADS>)},
           args->groups.offsets);
    LAUNCH(backend, choices_sort<true>, warps, *args);
}

static DEVICE float choice_weight(const Tensor &weights, int64_t token, int64_t j)
{
    return weights.data ? load_one(element<float>(weights, token, j)) : 1.0f;
}

/* A warp takes one choice. */
template <typename T, int N> KERNEL(THREADS, 1) tokens_dispatch(BY_VALUE MoeDispatchArgs args)
{
    auto [token, j, present] = piece_at<1>(args.row_map, thread_index() / WARP);
    if (!present)
        return;
    int place = global_load(element<int32_t>(args.row_map, token, j));
    float weight = choice_weight(args.topk_weights, token, j);
    float dot = 0.0f;
    for (int64_t column = lane_index() * N; place >= 0 && column < args.x.columns; column += WARP * N) {
        int64_t count = args.x.columns - column;
        Floats<N> values = load_some<N>(element<T>(args.x, token, column), count);
        if (args.d_topk_weights.data) {
            Floats<N> results = load_some<N>(element<T>(args.expert_outputs, place, column), count);
            FOR_EACH (i, N)
                dot = fmaf(values.at[i], results.at[i], dot);
        }
        FOR_EACH (i, N)
            values.at[i] *= weight;
        store_some(element<T>(args.routed, place, column), values, count);
    }
    if (!args.d_topk_weights.data)
        return;
    dot = lanes_sum(dot);
    if (lane_index() == 0)
        store_one(element<float>(args.d_topk_weights, token, j), place < 0 ? -0.0f : dot);
}

void cuda_dispatch(Backend *backend, const MoeDispatchArgs *args)
{
    form_choose<SUMMING>(args->x.dtype, are_aligned(args->routed, args->x, args->expert_outputs),
                         [&]<typename T, int N>(Form<T, N>) {
                             Launch warps = {ceil_div(tensor_numel(args->row_map), WARPS)};
                             LAUNCH(backend, (tokens_dispatch<T, N>), warps, *args);
                         });
}

/* The choices ascend, so each leaf takes them up where the one before has stopped. */
static KERNEL(THREADS, 1) rows_combine(BY_VALUE MoeCombineArgs args, BY_VALUE Runs runs, int first_expert)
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
            int place = global_load(element<int32_t>(args.row_map, piece.row, j));
            if (place < 0)
                continue;
            float value = load_one(element<float>(args.routed, place, piece.column));
            chain = fmaf(choice_weight(args.topk_weights, piece.row, j), value, chain);
            chosen = true;
        }
        return chosen ? chain : -0.0f;
    };
    store_one(element<float>(args.out, piece.row, piece.column), tree_combine(runs.tree, REDUCE_SUM, leaf_chain));
}

template <int N> KERNEL(THREADS, 1) narrow_rows_combine(BY_VALUE MoeCombineArgs args)
{
    auto [token, column, count] = piece_at<N>(args.out, thread_index());
    if (!count)
        return;
    Floats<N> sums = {};
    for (int j = 0; j < args.row_map.columns; j++) {
        int place = global_load(element<int32_t>(args.row_map, token, j));
        if (place < 0)
            continue;
        float weight = choice_weight(args.topk_weights, token, j);
        Floats<N> values = load_some<N>(element<Bf16>(args.routed, place, column), count);
        FOR_EACH (i, N)
            sums.at[i] = fmaf(weight, values.at[i], sums.at[i]);
    }
    store_some(element<Bf16>(args.out, token, column), sums, count);
}

void cuda_combine(Backend *backend, const MoeCombineArgs *args)
{
    if (args->out.dtype == DTYPE_F32)
        LAUNCH(backend, rows_combine, over_pieces<1>(args->out), *args, runs_of(args->experts),
               (int)leaves_range(args->experts.leaves, args->experts.extents[0]).first);
    else if (are_aligned(args->out, args->routed))
        LAUNCH(backend, narrow_rows_combine<8>, over_pieces<8>(args->out), *args);
    else
        LAUNCH(backend, narrow_rows_combine<1>, over_pieces<1>(args->out), *args);
}
