/* Activation functions, alone and in gated units such as SwiGLU. */
#include "kernels/common/activation.h"

#include "kernels/cpu/common/vector.h"

static ALWAYS_INLINE Vector vector_sigmoid(Vector x)
{
    return 1.0f / (1.0f + vector_exp(-x));
}

/* An activation is x * value, and `derivative` is that of this whole product. */
typedef struct {
    Vector value, derivative;
} Gate;

static ALWAYS_INLINE Gate sigmoid_gate(Vector x, Vector inner, Vector d_inner)
{
    Vector value = vector_sigmoid(inner);
    return (Gate){value, value * vector_fma(x * (1.0f - value), d_inner, vector_broadcast(1.0f))};
}

static ALWAYS_INLINE Gate normal_gate(Vector x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    Vector density = vector_exp(x * x * -0.5f) * NORMAL_PEAK;
    Vector t = 1.0f / vector_fma((Vector)((Mask)x & INT32_MAX), vector_broadcast(TAIL_SCALE), vector_broadcast(1.0f));
    Vector sum = vector_broadcast(polynomial[TAIL_DEGREE]);
    UNROLLED
    for (int power = TAIL_DEGREE - 1; power >= 0; power--)
        sum = vector_fma(sum, t, vector_broadcast(polynomial[power]));
    Vector tail = sum * t * density;
    Vector value = vector_select(x > 0.0f, 1.0f - tail, tail);
    return (Gate){value, vector_fma(x, density, value)};
}

static ALWAYS_INLINE Gate gate_at(Activation activation, Vector x)
{
    Vector linear = vector_broadcast(GELU_LINEAR);
    Vector value;
    switch (activation) {
    case ACTIVATION_SILU:
        value = vector_sigmoid(x);
        return (Gate){value, value * vector_fma(x, 1.0f - value, vector_broadcast(1.0f))};
    case ACTIVATION_GELU_TANH:
        return sigmoid_gate(x, x * vector_fma(x * x, vector_broadcast(GELU_CUBIC), linear),
                            vector_fma(x * x, vector_broadcast(3.0f * GELU_CUBIC), linear));
    case ACTIVATION_GELU_ERF:
        return normal_gate(x);
    case ACTIVATION_GELU_SIGMOID:
        return sigmoid_gate(x, x * QUICK_GELU_SLOPE, vector_broadcast(QUICK_GELU_SLOPE));
    default:
        value = vector_select(x > 0.0f, vector_broadcast(1.0f), (Vector){0});
        return (Gate){value, value};
    }
}

void VECTOR_NAME(gated_activation_forward)(Backend *backend, const GatedActivationForwardArgs *args)
{
    int64_t width = args->out.columns;
    int64_t rows = rows_in_use(args->out, args->row_count);
    THREADED_FOR(backend, rows * width)
    for (int64_t i = 0; i < rows; i++) {
        const float *x = float_row(args->x, i);
        float *out = float_row(args->out, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector gate = vector_load_some(x + j, width - j);
            Vector up = vector_load_some(x + width + j, width - j);
            vector_store_some(out + j, gate * gate_at(args->activation, gate).value * up, width - j);
        }
    }
}

void VECTOR_NAME(gated_activation_backward)(Backend *backend, const GatedActivationBackwardArgs *args)
{
    int64_t width = args->d_out.columns;
    int64_t rows = rows_in_use(args->d_out, args->row_count);
    THREADED_FOR(backend, rows * width)
    for (int64_t i = 0; i < rows; i++) {
        const float *x = float_row(args->x, i);
        const float *d_outs = float_row(args->d_out, i);
        float *d_x = float_row(args->d_x, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector gate = vector_load_some(x + j, width - j);
            Vector up = vector_load_some(x + width + j, width - j);
            Vector d_out = vector_load_some(d_outs + j, width - j);
            Gate at = gate_at(args->activation, gate);
            vector_store_some(d_x + j, d_out * up * at.derivative, width - j);
            vector_store_some(d_x + width + j, gate * at.value * d_out, width - j);
        }
    }
}

void VECTOR_NAME(activation)(Backend *backend, const ActivationArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *row = float_row(args->x, i);
        const float *d_out = args->d_out.data ? float_row(args->d_out, i) : NULL;
        float *out = float_row(args->out, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(row + j, width - j);
            Vector result = d_out ? vector_load_some(d_out + j, width - j) * gate_at(args->activation, x).derivative
                                  : x * gate_at(args->activation, x).value;
            vector_store_some(out + j, result, width - j);
        }
    }
}
