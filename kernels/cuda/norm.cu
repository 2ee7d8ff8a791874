/* RMSNorm, with the residual sum before it fused in. A warp takes a row, and finds it in cache the second time. */
#include "kernels/cuda/kernel.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_LANE_PIECES(column, width) for (int column = lane_index() * N; (column) < (width); (column) += WARP * N)
// NOLINTEND(bugprone-macro-parentheses)

template <typename T, int N> KERNEL(THREADS, 1) rows_normalise(BY_VALUE RmsNormForwardArgs args)
{
    int64_t row = thread_index() / WARP;
    int width = (int)args.x.columns;
    if (row >= args.x.rows)
        return;
    float squares = 0.0f;
    FOR_LANE_PIECES (column, width) {
        Floats<N> x = load<N>(element<T>(args.x, row, column));
        if (args.addend.data) {
            Floats<N> addend = load<N>(element<T>(args.addend, row, column));
            FOR_EACH (i, N)
                x.at[i] += addend.at[i];
            store(element<T>(args.sum, row, column), x);
        }
        FOR_EACH (i, N)
            squares = fmaf(x.at[i], x.at[i], squares);
    }
    float inverse_rms = 1.0f / sqrtf(lanes_sum(squares) / (float)width + args.epsilon);
    if (lane_index() == 0)
        store_one(element<float>(args.inverse_rms, row), inverse_rms);

    const T *source = args.addend.data ? element<T>(args.sum, row) : element<T>(args.x, row);
    FOR_LANE_PIECES (column, width) {
        Floats<N> x = load<N>(source + column);
        Floats<N> weight = load<N>(element<T>(args.weight, 0, column));
        FOR_EACH (i, N)
            x.at[i] = x.at[i] * inverse_rms * weight.at[i];
        store(element<T>(args.out, row, column), x);
    }
}

void cuda_rms_norm_forward(Backend *backend, const RmsNormForwardArgs *args)
{
    bool aligned = are_aligned(args->out, args->sum, args->x, args->addend, tensor_flatten(args->weight)) &&
                   args->x.columns % 8 == 0;
    form_choose<SUMMING>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (rows_normalise<T, N>), Launch{divide_up(args->x.rows, WARPS)}, *args);
    });
}

/* A piece of a row's normalised values, and of their gradient. */
template <int N> struct Terms {
    Floats<N> normalised, gradient;
};

template <typename T, int N>
DEVICE Terms<N> terms_load(const RmsNormBackwardArgs &args, int64_t row, int column, bool weighted)
{
    float inverse_rms = load_one(element<float>(args.inverse_rms, row));
    Terms<N> terms = {load<N>(element<T>(args.x, row, column)), load<N>(element<T>(args.d_out, row, column))};
    Floats<N> weight = weighted ? load<N>(element<T>(args.weight, 0, column)) : Floats<N>{};
    FOR_EACH (i, N) {
        terms.normalised.at[i] *= inverse_rms;
        terms.gradient.at[i] *= weighted ? weight.at[i] : 1.0f;
    }
    return terms;
}

template <typename T, int N> KERNEL(THREADS, 1) rows_differentiate(BY_VALUE RmsNormBackwardArgs args)
{
    int64_t row = thread_index() / WARP;
    int width = (int)args.x.columns;
    if (row >= args.x.rows)
        return;
    float sum = 0.0f;
    FOR_LANE_PIECES (column, width) {
        Terms<N> terms = terms_load<T, N>(args, row, column, true);
        FOR_EACH (i, N)
            sum = fmaf(terms.gradient.at[i], terms.normalised.at[i], sum);
    }
    float mean = lanes_sum(sum) / (float)width;
    float inverse_rms = load_one(element<float>(args.inverse_rms, row));
    FOR_LANE_PIECES (column, width) {
        Terms<N> terms = terms_load<T, N>(args, row, column, true);
        Floats<N> d_x = args.d_prior.data ? load<N>(element<T>(args.d_prior, row, column)) : Floats<N>{};
        FOR_EACH (i, N) {
            float own = fmaf(terms.normalised.at[i], -mean, terms.gradient.at[i]) * inverse_rms;
            d_x.at[i] = args.d_prior.data ? d_x.at[i] + own : own;
        }
        store(element<T>(args.d_x, row, column), d_x);
    }
}

/* A thread sums a piece of the weight's gradient down some rows: a block of them, or in fast numerics one of the strips
 * whose sums become the rows of `partials`. */
template <typename T, int N> KERNEL(THREADS, 1) columns_sum(BY_VALUE RmsNormBackwardArgs args, BY_VALUE Tensor partials)
{
    auto [strip, column, count] = piece_at<N>(partials, thread_index());
    if (!count)
        return;
    Range rows = IS_EXACT<T> ? block_numbered(args.x, (int)strip) : range_share(args.x.rows, partials.rows, strip);
    Floats<N> chains = {};
    UNROLLED_BY_4
    for (int64_t row = rows.first; row < range_end(rows); row++) {
        Terms<N> terms = terms_load<T, N>(args, row, (int)column, false);
        FOR_EACH (i, N)
            chains.at[i] = fmaf(terms.gradient.at[i], terms.normalised.at[i], chains.at[i]);
    }
    if constexpr (IS_EXACT<T>)
        sink_give(args.sink, column, chains.at[0]);
    else
        store(element<float>(partials, strip, column), chains);
}

static KERNEL(THREADS, 1) partials_add(float *sums, BY_VALUE Tensor partials)
{
    int64_t column = thread_index();
    if (column >= partials.columns)
        return;
    float sum = load_one(sums + column);
    UNROLLED_BY_4
    for (int64_t strip = 0; strip < partials.rows; strip++)
        sum += load_one(element<float>(partials, strip, column));
    store_one(sums + column, sum);
}

static Tensor partials_place(const Backend *backend, Tensor x)
{
    constexpr int MOST_STRIPS = 256;
    Tensor partials = tensor_shape(DTYPE_F32, block_count(x), x.columns);
    partials.data = backend->scratch;
    partials.stride = round_up(x.columns, 4);
    int64_t room = gpu_of(backend)->scratch_bytes / partials.stride / (int64_t)sizeof(float);
    partials.rows = x.dtype == DTYPE_F32 ? partials.rows : min_i64(x.rows, min_i64(MOST_STRIPS, room));
    return partials;
}

void cuda_rms_norm_backward(Backend *backend, const RmsNormBackwardArgs *args)
{
    bool aligned = are_aligned(args->d_x, args->d_out, args->d_prior, args->x, tensor_flatten(args->weight)) &&
                   args->x.columns % 8 == 0;
    form_choose<SUMMING>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (rows_differentiate<T, N>), Launch{divide_up(args->x.rows, WARPS)}, *args);
        if (!args->sink.sums.data)
            return;
        Tensor partials = partials_place(backend, args->x);
        LAUNCH(backend, (columns_sum<T, N>), over_pieces<N>(partials), *args, partials);
        if (!IS_EXACT<T>)
            LAUNCH(backend, partials_add, Launch{divide_up(partials.columns, THREADS)},
                   static_cast<float *>(args->sink.sums.data), partials);
    });
}
