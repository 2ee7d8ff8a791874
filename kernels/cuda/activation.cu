/* Activation functions, alone and in gated units such as SwiGLU. */
#include "kernels/cuda/common/kernel.cuh"

template <typename T> DEVICE float reciprocal(float x)
{
    return IS_EXACT<T> ? 1.0f / x : fast_reciprocal(x);
}

template <typename T> DEVICE float sigmoid(float x)
{
    return reciprocal<T>(1.0f + exponential<T>(-x));
}

/* An activation is x * value, and `derivative` is that of this whole product. */
struct Gate {
    float value, derivative;
};

template <typename T> DEVICE Gate sigmoid_gate(float x, float inner, float d_inner)
{
    float value = sigmoid<T>(inner);
    return {value, value * fmaf(x * (1.0f - value), d_inner, 1.0f)};
}

template <typename T> DEVICE Gate normal_gate(float x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    float density = exponential<T>(x * x * -0.5f) * NORMAL_PEAK;
    float t = reciprocal<T>(fmaf(fabsf(x), TAIL_SCALE, 1.0f));
    float sum = polynomial[TAIL_DEGREE];
    FOR_EACH (done, TAIL_DEGREE)
        sum = fmaf(sum, t, polynomial[TAIL_DEGREE - 1 - done]);
    float tail = sum * t * density;
    float value = x > 0.0f ? 1.0f - tail : tail;
    return {value, fmaf(x, density, value)};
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
        return sigmoid_gate<T>(x, x * QUICK_GELU_SLOPE, QUICK_GELU_SLOPE);
    default:
        return x > 0.0f ? Gate{1.0f, 1.0f} : Gate{0.0f, 0.0f};
    }
}

template <typename T, int N> KERNEL(THREADS, 1) gated_activation_kernel(BY_VALUE GatedActivationForwardArgs args)
{
    auto [row, column, count] = piece_at<N>(args.out, thread_index());
    if (row >= rows_in_use(args.out, args.row_count))
        return;
    Floats<N> gate = load<N>(element<T>(args.x, row, column));
    Floats<N> up = load<N>(element<T>(args.x, row, args.out.columns + column));
    FOR_EACH (i, N)
        up.at[i] = gate.at[i] * gate_at<T>(args.activation, gate.at[i]).value * up.at[i];
    store(element<T>(args.out, row, column), up);
}

void cuda_gated_activation_forward(Backend *backend, const GatedActivationForwardArgs *args)
{
    bool aligned = are_aligned(args->out, args->x) && args->out.columns % 8 == 0;
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (gated_activation_kernel<T, N>), over_pieces<N>(args->out), *args);
    });
}

template <typename T, int N>
KERNEL(THREADS, 1)
gated_activation_backward_kernel(BY_VALUE GatedActivationBackwardArgs args)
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
        auto [value, derivative] = gate_at<T>(args.activation, gate.at[i]);
        d_gate.at[i] = d_out.at[i] * up.at[i] * derivative;
        d_up.at[i] = gate.at[i] * value * d_out.at[i];
    }
    store(element<T>(args.d_x, row, column), d_gate);
    store(element<T>(args.d_x, row, width + column), d_up);
}

void cuda_gated_activation_backward(Backend *backend, const GatedActivationBackwardArgs *args)
{
    bool aligned = are_aligned(args->d_x, args->d_out, args->x) && args->d_out.columns % 8 == 0;
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (gated_activation_backward_kernel<T, N>), over_pieces<N>(args->d_out), *args);
    });
}

template <typename T, int N> KERNEL(THREADS, 1) activation_kernel(BY_VALUE ActivationArgs args)
{
    auto [row, column, count] = piece_at<N>(args.x, thread_index());
    if (!count)
        return;
    Floats<N> values = load<N>(element<T>(args.x, row, column));
    Floats<N> d_out = args.d_out.data ? load<N>(element<T>(args.d_out, row, column)) : Floats<N>{};
    FOR_EACH (i, N) {
        auto [value, derivative] = gate_at<T>(args.activation, values.at[i]);
        values.at[i] = args.d_out.data ? d_out.at[i] * derivative : values.at[i] * value;
    }
    store(element<T>(args.out, row, column), values);
}

void cuda_activation(Backend *backend, const ActivationArgs *args)
{
    bool aligned = are_aligned(args->out, args->x, args->d_out) && args->x.columns % 8 == 0;
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (activation_kernel<T, N>), over_pieces<N>(args->x), *args);
    });
}
