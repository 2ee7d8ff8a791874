/* RMSNorm and LayerNorm with the residual addition fused in, and biases, whose gradients are sums down the same
 * columns. A warp takes one group of a row, and finds it in cache after the first read. In fast numerics, where rows
 * are few, a whole thread block does. */
#include "kernels/cuda/common/kernel.cuh"

/* This is the group of columns that a team normalises. A team is a warp or a thread block. */
struct Group {
    int64_t row;
    int index, first, end;
};

template <int TEAM = WARP> DEVICE Group group_find(const Tensor &statistics, const Tensor &weight)
{
    Piece piece = piece_at<1>(statistics, thread_index() / TEAM);
    int first = (int)(piece.column * weight.rows);
    return {.row = piece.row, .index = (int)piece.column, .first = first, .end = first + (int)weight.rows};
}

static Launch over_groups(Tensor statistics)
{
    return {ceil_div(tensor_numel(statistics), WARPS)};
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_TEAM_PIECES(column, group, team) \
    for (int column = (group).first + (int)threadIdx.x % (team)*N; (column) < (group).end; (column) += (team)*N)
// NOLINTEND(bugprone-macro-parentheses)

template <int TEAM> DEVICE float team_sum(float value)
{
    if constexpr (TEAM == WARP)
        return warp_reduce_sum(value);
    else
        return block_reduce_sum(value);
}

template <typename T, int N, int TEAM> KERNEL(THREADS, 1) norm_kernel(BY_VALUE NormForwardArgs args)
{
    Group group = group_find<TEAM>(args.inverse_rms, args.weight);
    if (group.row >= args.x.rows)
        return;
    float width = (float)args.weight.rows;
    float total = 0.0f;
    float squares = 0.0f;
    FOR_TEAM_PIECES (column, group, TEAM) {
        Floats<N> x = load<N>(element<T>(args.x, group.row, column));
        if (args.addend.data) {
            Floats<N> addend = load<N>(element<T>(args.addend, group.row, column));
            FOR_EACH (i, N)
                x.at[i] += addend.at[i];
            store(element<T>(args.sum, group.row, column), x);
        }
        FOR_EACH (i, N) {
            total += x.at[i];
            squares = fmaf(x.at[i], x.at[i], squares);
        }
    }
    const T *source = element<T>(args.addend.data ? args.sum : args.x, group.row);
    float mean = 0.0f;
    if (args.means.data) {
        mean = team_sum<TEAM>(total) / width;
        squares = 0.0f;
        FOR_TEAM_PIECES (column, group, TEAM) {
            Floats<N> x = load<N>(source + column);
            FOR_EACH (i, N)
                squares = fmaf(x.at[i] - mean, x.at[i] - mean, squares);
        }
    }
    float inverse_rms =
        1.0f /
        sqrtf(row_mean(&args.partitioned, group.row, team_sum<TEAM>(squares), args.weight.rows, 1.0f) + args.epsilon);
    if (threadIdx.x % TEAM == 0)
        store_one(element<float>(args.inverse_rms, group.row, group.index), inverse_rms);
    if (threadIdx.x % TEAM == 0 && args.means.data)
        store_one(element<float>(args.means, group.row, group.index), mean);

    FOR_TEAM_PIECES (column, group, TEAM) {
        Floats<N> x = load<N>(source + column);
        Floats<N> weight = load<N>(element<T>(args.weight, 0, column - group.first));
        Floats<N> bias = args.bias.data ? load<N>(element<T>(args.bias, 0, column - group.first)) : Floats<N>{};
        FOR_EACH (i, N) {
            x.at[i] = (x.at[i] - mean) * inverse_rms * weight.at[i];
            x.at[i] = args.bias.data ? x.at[i] + bias.at[i] : x.at[i];
        }
        store(element<T>(args.out, group.row, column), x);
    }
}

static bool vector_is_aligned(Tensor vector)
{
    return is_aligned(tensor_flatten(vector)) && vector.rows % 8 == 0;
}

template <typename T, int N> KERNEL(THREADS, 1) row_dots_kernel(BY_VALUE RowDotsArgs args)
{
    auto [index, row, count] = piece_at<1>(args.dots, thread_index() / WARP);
    if (!count)
        return;
    int width = (int)(args.a.columns / args.dots.rows);
    Group group = {.row = row, .index = (int)index, .first = (int)index * width, .end = (int)(index + 1) * width};
    float sum = 0.0f;
    FOR_TEAM_PIECES (column, group, WARP) {
        Floats<N> a = load<N>(element<T>(args.a, row, column));
        Floats<N> b = load<N>(element<T>(args.b, row, column));
        Floats<N> weight = args.weight.data ? load<N>(element<T>(args.weight, 0, column)) : Floats<N>{};
        FOR_EACH (i, N)
            sum = fmaf(args.weight.data ? a.at[i] * weight.at[i] : a.at[i], b.at[i], sum);
    }
    sum = warp_reduce_sum(sum);
    if (lane_index() == 0)
        store_one(element<float>(args.dots, index, row), sum);
}

void cuda_row_dots(Backend *backend, const RowDotsArgs *args)
{
    bool aligned =
        are_aligned(args->a, args->b) && vector_is_aligned(args->weight) && args->a.columns / args->dots.rows % 8 == 0;
    dispatch_packing<ROW_SUM_FLOATS>(args->a.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (row_dots_kernel<T, N>), over_groups(args->dots), *args);
    });
}

void cuda_norm_forward(Backend *backend, const NormForwardArgs *args)
{
    bool aligned = are_aligned(args->out, args->sum, args->x, args->addend) && vector_is_aligned(args->weight) &&
                   vector_is_aligned(args->bias);
    /* Exact sums have 32 lanes, so only bf16 can spread a row over a block. */
    int64_t groups = tensor_numel(args->inverse_rms);
    bool few_and_wide = groups <= (int64_t)WARPS * gpu_of(backend)->sm_count && args->weight.rows > (int64_t)8 * WARP;
    if (args->x.dtype == DTYPE_BF16 && aligned && few_and_wide) {
        LAUNCH(backend, (norm_kernel<Bf16, 8, THREADS>),
               Launch{.blocks = groups, .grid_y = 1, .threads = THREADS, .shared_bytes = sizeof(Floats<WARPS>)}, *args);
        return;
    }
    dispatch_packing<ROW_SUM_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (norm_kernel<T, N, WARP>), over_groups(args->inverse_rms), *args);
    });
}

template <typename T, int N>
DEVICE Floats<N> normalized_load(const NormBackwardArgs &args, int64_t row, int group, int column)
{
    Floats<N> x = load<N>(element<T>(args.x, row, column));
    float inverse_rms = load_one(element<float>(args.inverse_rms, row, group));
    float mean = args.means.data ? load_one(element<float>(args.means, row, group)) : 0.0f;
    FOR_EACH (i, N)
        x.at[i] = (x.at[i] - mean) * inverse_rms;
    return x;
}

template <typename T, int N>
DEVICE Floats<N> weighted_load(const NormBackwardArgs &args, const Group &group, int column)
{
    Floats<N> d_out = load<N>(element<T>(args.d_out, group.row, column));
    Floats<N> weight = load<N>(element<T>(args.weight, 0, column - group.first));
    FOR_EACH (i, N)
        d_out.at[i] *= weight.at[i];
    return d_out;
}

template <typename T, int N> KERNEL(THREADS, 1) norm_backward_kernel(BY_VALUE NormBackwardArgs args)
{
    Group group = group_find(args.inverse_rms, args.weight);
    if (group.row >= args.x.rows)
        return;
    float products = 0.0f;
    float total = 0.0f;
    FOR_TEAM_PIECES (column, group, WARP) {
        Floats<N> gradient = weighted_load<T, N>(args, group, column);
        Floats<N> normalized = normalized_load<T, N>(args, group.row, group.index, column);
        FOR_EACH (i, N) {
            products = fmaf(gradient.at[i], normalized.at[i], products);
            total += gradient.at[i];
        }
    }
    float gradient_mean = args.means.data ? warp_reduce_sum(total) / (float)args.weight.rows : 0.0f;
    float inverse_rms = load_one(element<float>(args.inverse_rms, group.row, group.index));
    float mean = row_mean(&args.partitioned, group.row, warp_reduce_sum(products), args.weight.rows, inverse_rms);
    FOR_TEAM_PIECES (column, group, WARP) {
        Floats<N> gradient = weighted_load<T, N>(args, group, column);
        Floats<N> normalized = normalized_load<T, N>(args, group.row, group.index, column);
        Floats<N> d_x = args.d_prior.data ? load<N>(element<T>(args.d_prior, group.row, column)) : Floats<N>{};
        FOR_EACH (i, N) {
            float own = fmaf(normalized.at[i], -mean, gradient.at[i] - gradient_mean) * inverse_rms;
            d_x.at[i] = args.d_prior.data ? d_x.at[i] + own : own;
        }
        store(element<T>(args.d_x, group.row, column), d_x);
    }
}

/* A thread sums a piece of a weight's or a bias's gradient down some rows. Those are a gradient block, or in fast
 * numerics one of the strips whose sums become the rows of `partials`. */
template <typename T, int N, bool BIAS>
KERNEL(THREADS, 1)
column_sums_kernel(BY_VALUE NormBackwardArgs args, BY_VALUE Tensor partials)
{
    auto [strip, column, count] = piece_at<N>(partials, thread_index());
    if (!count)
        return;
    int group = (int)(column / args.accumulator.sums.rows);
    Range rows = IS_EXACT<T> ? gradient_block_by_index(args.d_out, (int)strip)
                             : range_split(args.d_out.rows, partials.rows, strip);
    Floats<N> chains = {};
    UNROLLED_BY_4
    for (int64_t row = rows.first; row < range_end(rows); row++) {
        Floats<N> d_out = load<N>(element<T>(args.d_out, row, column));
        Floats<N> normalized = BIAS ? d_out : normalized_load<T, N>(args, row, group, (int)column);
        FOR_EACH (i, N)
            chains.at[i] = BIAS ? chains.at[i] + d_out.at[i] : fmaf(d_out.at[i], normalized.at[i], chains.at[i]);
    }
    if constexpr (IS_EXACT<T>)
        accumulator_add_atomic(args.accumulator, column - group * args.accumulator.sums.rows, chains.at[0]);
    else
        store(element<float>(partials, strip, column), chains);
}

/* Each column has a warp. */
static KERNEL(THREADS, 1) partials_add_kernel(float *sums, BY_VALUE Tensor partials)
{
    int64_t column = thread_index() / WARP;
    if (column >= partials.columns)
        return;
    float sum = 0.0f;
    UNROLLED_BY_4
    for (int64_t row = lane_index(); row < partials.rows; row += WARP)
        sum += load_one(element<float>(partials, row, column));
    sum = warp_reduce_sum(sum);
    if (lane_index() == 0)
        store_one(sums + column, load_one(sums + column) + sum);
}

template <typename T, int N, bool BIAS> static void gradient_sum(Backend *backend, const NormBackwardArgs &args)
{
    constexpr int MAX_STRIPS = 256;
    int64_t width = args.accumulator.sums.rows;
    int64_t capacity = gpu_of(backend)->scratch_bytes / args.d_out.columns / (int64_t)sizeof(float);
    int64_t strips =
        IS_EXACT<T> ? gradient_block_count(args.d_out) : min_i64(args.d_out.rows, min_i64(MAX_STRIPS, capacity));
    Tensor partials = tensor_shape(DTYPE_F32, strips, args.d_out.columns);
    partials.data = backend->scratch;
    LAUNCH(backend, (column_sums_kernel<T, N, BIAS>), over_pieces<N>(partials), args, partials);
    /* Each group's sums are one more row. */
    Tensor rows = tensor_shape(DTYPE_F32, tensor_numel(partials) / width, width);
    rows.data = partials.data;
    if (!IS_EXACT<T>)
        LAUNCH(backend, partials_add_kernel, Launch{ceil_div(width, WARPS)},
               static_cast<float *>(args.accumulator.sums.data), rows);
}

void cuda_norm_backward(Backend *backend, const NormBackwardArgs *args)
{
    bool aligned = are_aligned(args->d_x, args->d_out, args->d_prior, args->x) && vector_is_aligned(args->weight);
    dispatch_packing<ROW_SUM_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (norm_backward_kernel<T, N>), over_groups(args->inverse_rms), *args);
        if (args->accumulator.sums.data)
            gradient_sum<T, N, false>(backend, *args);
    });
}

template <typename T, int N, typename Bias = T> KERNEL(THREADS, 1) bias_or_scale_kernel(BY_VALUE BiasOrScaleArgs args)
{
    auto [row, column, count] = piece_at<N>(args.x, thread_index());
    if (!count)
        return;
    Floats<N> x = load<N>(element<T>(args.x, row, column));
    Floats<N> bias = load<N>(element<Bias>(args.vector, 0, column));
    FOR_EACH (i, N)
        x.at[i] = args.multiplies ? x.at[i] * bias.at[i] : x.at[i] + bias.at[i];
    store(element<T>(args.x, row, column), x);
}

void cuda_bias_or_scale(Backend *backend, const BiasOrScaleArgs *args)
{
    if (args->x.dtype != args->vector.dtype) {
        LAUNCH(backend, (bias_or_scale_kernel<float, 1, Bf16>), over_pieces<1>(args->x), *args);
        return;
    }
    dispatch_packing<ELEMENTWISE_FLOATS>(
        args->x.dtype, is_aligned(args->x) && vector_is_aligned(args->vector), [&]<typename T, int N>(Packing<T, N>) {
            LAUNCH(backend, (bias_or_scale_kernel<T, N>), over_pieces<N>(args->x), *args);
        });
}

void cuda_bias_backward(Backend *backend, const BiasBackwardArgs *args)
{
    NormBackwardArgs sums = {};
    sums.accumulator = args->accumulator;
    sums.d_out = args->d_out;
    dispatch_packing<ROW_SUM_FLOATS>(
        args->d_out.dtype, are_in_chunks(args->d_out),
        [&]<typename T, int N>(Packing<T, N>) { gradient_sum<T, N, true>(backend, sums); });
}
