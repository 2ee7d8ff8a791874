/* Rotary positions, activations, gated units and dropout. */
#include "kernels/cuda/kernel.cuh"

/* `halves` has a row for each token and head, as wide as half a head. */
template <typename T, int N> KERNEL(THREADS, 1) pairs_turn(BY_VALUE RopeArgs args, BY_VALUE Tensor halves, int heads)
{
    auto [index, column, count] = piece_at<N>(halves, thread_index());
    if (!count)
        return;
    int64_t token = index / heads;
    int64_t half = halves.columns;
    const float *angles = element<float>(args.cos_sin_cache, index_at(args.positions, token), column);
    T *x = element<T>(args.x, token, (index - token * heads) * args.head_dim + column);
    Floats<N> cosines = load<N>(angles);
    Floats<N> sines = load<N>(angles + half);
    Floats<N> first = load<N>(x);
    Floats<N> second = load<N>(x + half);
    FOR_EACH (i, N) {
        float sine = args.inverse ? -sines.at[i] : sines.at[i];
        float turned = first.at[i] * cosines.at[i] - second.at[i] * sine;
        second.at[i] = second.at[i] * cosines.at[i] + first.at[i] * sine;
        first.at[i] = turned;
    }
    store(x, first);
    store(x + half, second);
}

void cuda_rotary(Backend *backend, const RopeArgs *args)
{
    int heads = (int)(args->x.columns / args->head_dim);
    Tensor halves = tensor_shape(args->x.dtype, args->x.rows * heads, args->cos_sin_cache.columns / 2);
    bool aligned = are_aligned(args->x, args->cos_sin_cache) && halves.columns % 8 == 0 && args->head_dim % 8 == 0;
    form_choose<POINTWISE>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (pairs_turn<T, N>), over_pieces<N>(halves), *args, halves, heads);
    });
}

template <typename T> DEVICE float reciprocal(float x)
{
    return IS_EXACT<T> ? 1.0f / x : quick_reciprocal(x);
}

template <typename T> DEVICE float sigmoid(float x)
{
    return reciprocal<T>(1.0f + exponential<T>(-x));
}

/* An activation's value is x * open, and its derivative is `slope`. */
struct Gate {
    float open, slope;
};

template <typename T> DEVICE Gate sigmoid_gate(float x, float inner, float rise)
{
    float open = sigmoid<T>(inner);
    return {open, open * fmaf(x * (1.0f - open), rise, 1.0f)};
}

template <typename T> DEVICE Gate normal_gate(float x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    float density = exponential<T>(x * x * -0.5f) * NORMAL_PEAK;
    float t = reciprocal<T>(fmaf(fabsf(x), TAIL_SPREAD, 1.0f));
    float sum = polynomial[TAIL_DEGREE];
    FOR_EACH (done, TAIL_DEGREE)
        sum = fmaf(sum, t, polynomial[TAIL_DEGREE - 1 - done]);
    float tail = sum * t * density;
    float open = x > 0.0f ? 1.0f - tail : tail;
    return {open, fmaf(x, density, open)};
}

template <typename T> DEVICE Gate gate_at(Activation activation, float x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return {sigmoid<T>(x), sigmoid<T>(x) * fmaf(x, 1.0f - sigmoid<T>(x), 1.0f)};
    case ACTIVATION_GELU_TANH:
        return sigmoid_gate<T>(x, x * fmaf(x * x, GELU_CUBIC, GELU_LINEAR),
                               fmaf(x * x, 3.0f * GELU_CUBIC, GELU_LINEAR));
    case ACTIVATION_GELU_ERF:
        return normal_gate<T>(x);
    case ACTIVATION_GELU_SIGMOID:
        return sigmoid_gate<T>(x, x * GELU_STEEPNESS, GELU_STEEPNESS);
    default:
        return x > 0.0f ? Gate{1.0f, 1.0f} : Gate{0.0f, 0.0f};
    }
}

template <typename T, int N> KERNEL(THREADS, 1) gates_apply(BY_VALUE GatedActivationForwardArgs args)
{
    auto [row, column, count] = piece_at<N>(args.out, thread_index());
    if (row >= rows_in_use(args.out, args.row_count))
        return;
    Floats<N> gate = load<N>(element<T>(args.x, row, column));
    Floats<N> up = load<N>(element<T>(args.x, row, args.out.columns + column));
    FOR_EACH (i, N)
        up.at[i] = gate.at[i] * gate_at<T>(args.activation, gate.at[i]).open * up.at[i];
    store(element<T>(args.out, row, column), up);
}

void cuda_swiglu_forward(Backend *backend, const GatedActivationForwardArgs *args)
{
    bool aligned = are_aligned(args->out, args->x) && args->out.columns % 8 == 0;
    form_choose<POINTWISE>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (gates_apply<T, N>), over_pieces<N>(args->out), *args);
    });
}

template <typename T, int N> KERNEL(THREADS, 1) gates_differentiate(BY_VALUE GatedActivationBackwardArgs args)
{
    auto [row, column, count] = piece_at<N>(args.d_out, thread_index());
    if (row >= rows_in_use(args.d_out, args.row_count))
        return;
    int64_t width = args.d_out.columns;
    Floats<N> gate = load<N>(element<T>(args.x, row, column));
    Floats<N> up = load<N>(element<T>(args.x, row, width + column));
    Floats<N> d_out = load<N>(element<T>(args.d_out, row, column));
    Floats<N> d_gate;
    Floats<N> d_up;
    FOR_EACH (i, N) {
        auto [open, slope] = gate_at<T>(args.activation, gate.at[i]);
        d_gate.at[i] = d_out.at[i] * up.at[i] * slope;
        d_up.at[i] = gate.at[i] * open * d_out.at[i];
    }
    store(element<T>(args.d_x, row, column), d_gate);
    store(element<T>(args.d_x, row, width + column), d_up);
}

void cuda_swiglu_backward(Backend *backend, const GatedActivationBackwardArgs *args)
{
    bool aligned = are_aligned(args->d_x, args->d_out, args->x) && args->d_out.columns % 8 == 0;
    form_choose<POINTWISE>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (gates_differentiate<T, N>), over_pieces<N>(args->d_out), *args);
    });
}

template <typename T, int N> KERNEL(THREADS, 1) values_activate(BY_VALUE ActivationArgs args)
{
    auto [row, column, count] = piece_at<N>(args.x, thread_index());
    if (!count)
        return;
    Floats<N> values = load<N>(element<T>(args.x, row, column));
    Floats<N> d_out = args.d_out.data ? load<N>(element<T>(args.d_out, row, column)) : Floats<N>{};
    FOR_EACH (i, N) {
        auto [open, slope] = gate_at<T>(args.activation, values.at[i]);
        values.at[i] = args.d_out.data ? d_out.at[i] * slope : values.at[i] * open;
    }
    store(element<T>(args.out, row, column), values);
}

void cuda_gelu(Backend *backend, const ActivationArgs *args)
{
    bool aligned = are_aligned(args->out, args->x, args->d_out) && args->x.columns % 8 == 0;
    form_choose<POINTWISE>(args->x.dtype, aligned, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (values_activate<T, N>), over_pieces<N>(args->x), *args);
    });
}

template <typename T, int N> KERNEL(THREADS, 1) values_drop(BY_VALUE DropoutArgs args)
{
    auto [row, column, count] = piece_at<N>(args.x, thread_index());
    if (!count)
        return;
    Floats<N> values = load_some<N>(element<T>(args.x, row, column), count);
    uint32_t row_key = dropout_row_key(&args.dropout, row, 0);
    FOR_EACH (i, N)
        values.at[i] *= noise_factor(&args, row_key, column + i);
    store_some(element<T>(args.out, row, column), values, count);
}

void cuda_dropout(Backend *backend, const DropoutArgs *args)
{
    form_choose<POINTWISE>(args->x.dtype, are_aligned(args->out, args->x), [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (values_drop<T, N>), over_pieces<N>(args->x), *args);
    });
}
