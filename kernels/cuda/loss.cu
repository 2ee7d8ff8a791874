/* Cross-entropy over one chunk of logits, which become their own gradient in place. */
#include "kernels/cuda/common/leaf_tree.cuh"

/* Each row has a thread block. */
template <typename T, int N> KERNEL(THREADS, 1) row_max_kernel(BY_VALUE RowMaxArgs args)
{
    float maximum = -INFINITY;
    const T *row = element<T>(args.x, blockIdx.x);
    int whole = (int)args.x.columns / N * N;
    UNROLLED_BY_4
    for (int column = (int)threadIdx.x * N; column < whole; column += THREADS * N) {
        Floats<N> x = load<N>(row + column);
        FOR_EACH (i, N)
            maximum = larger_of(maximum, x.at[i]);
    }
    if (whole + threadIdx.x < args.x.columns)
        maximum = larger_of(maximum, load_one(row + whole + threadIdx.x));
    Floats<WARPS> maxima = block_gather_warps(warp_reduce_max(maximum));
    FOR_EACH (warp, WARPS)
        maximum = larger_of(maximum, maxima.at[warp]);
    if (threadIdx.x == 0)
        store_one(element<float>(args.maxima, blockIdx.x), maximum + 0.0f);
}

void cuda_row_max(Backend *backend, const RowMaxArgs *args)
{
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, is_aligned(args->x), [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (row_max_kernel<T, N>),
               Launch{.blocks = args->x.rows, .grid_y = 1, .threads = THREADS, .shared_bytes = sizeof(Floats<WARPS>)},
               *args);
    });
}

/* Returns a thread's sum over every `step`th piece from `column` on. */
template <typename T, int N> DEVICE float pieces_exponentiate(T *logits, int column, int end, int step, float maximum)
{
    float sum = 0.0f;
    for (; column < end; column += step * N) {
        Floats<N> values = load_some<N>(logits + column, end - column, -INFINITY);
        FOR_EACH (i, N) {
            values.at[i] = exponential<T>(values.at[i] - maximum);
            sum += values.at[i];
        }
        store_some(logits + column, values, end - column);
    }
    return sum;
}

/* Each row has a thread block, and in exact numerics each leaf has a warp. */
template <typename T, int N>
KERNEL(THREADS, 1)
softmax_sums_kernel(BY_VALUE SoftmaxSumsArgs args, BY_VALUE LeafRuns runs, Range ids)
{
    T *logits = element<T>(args.logits, blockIdx.x);
    float *totals = element<float>(args.totals, blockIdx.x);
    float maximum = load_one(element<float>(args.maxima, blockIdx.x));
    int64_t target = index_at(args.targets, blockIdx.x);
    if (threadIdx.x == 0)
        store_one(totals + 1, range_contains(ids, target) ? load_one(logits + target - ids.first) - maximum : -0.0f);
    block_sync();

    if constexpr (IS_EXACT<T>) {
        auto &sums = shared_memory<Floats<MAX_LEAVES>>();
        for (int leaf = warp_index(); leaf < runs.tree.leaves; leaf += WARPS) {
            const int32_t *run = &runs.bounds[0][leaf];
            float sum =
                warp_reduce_sum(pieces_exponentiate<T, N>(logits, run[0] + lane_index(), run[1], WARP, maximum));
            if (lane_index() == 0)
                sums.at[leaf] = sum;
        }
        block_sync();
        if (threadIdx.x == 0)
            store_one(totals, leaf_tree_reduce(runs.tree, REDUCE_SUM, [&](int leaf) { return sums.at[leaf]; }));
    } else {
        float sum =
            block_reduce_sum(pieces_exponentiate<T, N>(logits, (int)threadIdx.x * N, (int)ids.count, THREADS, maximum));
        if (threadIdx.x == 0)
            store_one(totals, sum);
    }
}

void cuda_softmax_sums(Backend *backend, const SoftmaxSumsArgs *args)
{
    Range ids = leaves_range(args->vocab_axis.leaves, args->vocab_axis.extents[0]);
    Launch launch = {
        .blocks = args->logits.rows, .grid_y = 1, .threads = THREADS, .shared_bytes = sizeof(Floats<MAX_LEAVES>)};
    dispatch_packing<ROW_SUM_FLOATS>(
        args->logits.dtype, is_aligned(args->logits), [&]<typename T, int N>(Packing<T, N>) {
            LAUNCH(backend, (softmax_sums_kernel<T, N>), launch, *args, leaf_runs_create(args->vocab_axis), ids);
        });
}

/* Each gradient block has a thread block. A thread takes each row's logarithm, and then one thread runs the chain. */
static KERNEL(GRADIENT_BLOCK_ROWS, 1) loss_sum_kernel(BY_VALUE CrossEntropyArgs args)
{
    auto &losses = shared_memory<Floats<GRADIENT_BLOCK_ROWS>>();
    Range block = gradient_block_by_index(args.exponentials, (int)blockIdx.x);
    if (threadIdx.x < block.count) {
        const float *totals = element<float>(args.totals, block.first + threadIdx.x);
        losses.at[threadIdx.x] = (float)portable_log(load_one(totals)) - load_one(totals + 1);
    }
    block_sync();
    if (threadIdx.x > 0)
        return;
    float chain = 0.0f;
    for (int i = 0; i < block.count; i++)
        if (index_at(args.targets, block.first + i) != IGNORE_INDEX)
            chain = fmaf(losses.at[i], args.scale, chain);
    accumulator_add_atomic(args.loss, 0, chain);
}

static KERNEL(THREADS, 1) logprobs_kernel(BY_VALUE CrossEntropyArgs args)
{
    int64_t row = thread_index();
    if (row >= args.logprobs.rows)
        return;
    const float *totals = element<float>(args.totals, row);
    float logprob = load_one(totals + 1) - (float)portable_log(load_one(totals));
    store_one(element<float>(args.logprobs, row), index_at(args.targets, row) == IGNORE_INDEX ? 0.0f : logprob);
}

template <typename T, int N> KERNEL(THREADS, 1) logits_gradient_kernel(BY_VALUE CrossEntropyArgs args)
{
    auto [row, column, count] = piece_at<N>(args.exponentials, thread_index());
    if (!count)
        return;
    T *at = element<T>(args.exponentials, row, column);
    Floats<N> values = load_some<N>(at, count);
    int64_t target = index_at(args.targets, row);
    float scale = token_loss_scale(&args, row);
    float factor = target == IGNORE_INDEX ? 0.0f : scale / load_one(element<float>(args.totals, row));
    int hit = (int)(target - args.first_id - column);
    FOR_EACH (i, N)
        values.at[i] = values.at[i] * factor - (i == hit ? scale : 0.0f);
    store_some(at, values, count);
}

void cuda_cross_entropy(Backend *backend, const CrossEntropyArgs *args)
{
    Tensor logits = args->exponentials;
    if (args->weights.data)
        LAUNCH(backend, logprobs_kernel, over_pieces<1>(args->logprobs), *args);
    else
        LAUNCH(backend, loss_sum_kernel,
               Launch{.blocks = gradient_block_count(logits),
                      .grid_y = 1,
                      .threads = GRADIENT_BLOCK_ROWS,
                      .shared_bytes = sizeof(Floats<GRADIENT_BLOCK_ROWS>)},
               *args);
    if (args->wants_gradient)
        dispatch_packing<ELEMENTWISE_FLOATS>(logits.dtype, is_aligned(logits), [&]<typename T, int N>(Packing<T, N>) {
            LAUNCH(backend, (logits_gradient_kernel<T, N>), over_pieces<N>(logits), *args);
        });
}
