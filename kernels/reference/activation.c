/* Activation functions: SiLU, ReLU, GELU (Hendrycks and Gimpel), and gated units such as SwiGLU (Shazeer). */
#include "kernels/common/activation.h"

#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

static float sigmoid(float x)
{
    return 1.0f / (1.0f + portable_expf(-x));
}

/* An activation is x * value, and `derivative` is that of this whole product. */
typedef struct {
    float value, derivative;
} Gate;

/* The gate is sigmoid(inner), and `d_inner` is the derivative of `inner`. */
static Gate sigmoid_gate(float x, float inner, float d_inner)
{
    float value = sigmoid(inner);
    return (Gate){value, value * fmaf(x * (1.0f - value), d_inner, 1.0f)};
}

static Gate normal_gate(float x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    float density = portable_expf(x * x * -0.5f) * NORMAL_PEAK;
    float t = 1.0f / fmaf(fabsf(x), TAIL_SCALE, 1.0f);
    float sum = polynomial[TAIL_DEGREE];
    for (int power = TAIL_DEGREE - 1; power >= 0; power--)
        sum = fmaf(sum, t, polynomial[power]);
    float tail = sum * t * density;
    float value = x > 0.0f ? 1.0f - tail : tail;
    return (Gate){value, fmaf(x, density, value)};
}

static Gate gate_at(Activation activation, float x)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return (Gate){sigmoid(x), sigmoid(x) * fmaf(x, 1.0f - sigmoid(x), 1.0f)};
    case ACTIVATION_GELU_TANH:
        return sigmoid_gate(x, x * fmaf(x * x, GELU_CUBIC, GELU_LINEAR), fmaf(x * x, 3.0f * GELU_CUBIC, GELU_LINEAR));
    case ACTIVATION_GELU_ERF:
        return normal_gate(x);
    case ACTIVATION_GELU_SIGMOID:
        return sigmoid_gate(x, x * QUICK_GELU_SLOPE, QUICK_GELU_SLOPE);
    default:
        return x > 0.0f ? (Gate){1.0f, 1.0f} : (Gate){0.0f, 0.0f};
    }
}

void reference_gated_activation_forward(Backend *backend, const GatedActivationForwardArgs *args)
{
    int64_t width = args->out.columns;
    int64_t rows = rows_in_use(args->out, args->row_count);
    for (int64_t i = 0; i < rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        for (int64_t j = 0; j < width; j++)
            float_row(args->out, i)[j] = gate[j] * gate_at(args->activation, gate[j]).value * up[j];
    }
}

void reference_gated_activation_backward(Backend *backend, const GatedActivationBackwardArgs *args)
{
    int64_t width = args->d_out.columns;
    int64_t rows = rows_in_use(args->d_out, args->row_count);
    for (int64_t i = 0; i < rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        const float *d_out = float_row(args->d_out, i);
        for (int64_t j = 0; j < width; j++) {
            Gate at = gate_at(args->activation, gate[j]);
            float_row(args->d_x, i)[j] = d_out[j] * up[j] * at.derivative;
            float_row(args->d_x, i)[width + j] = gate[j] * at.value * d_out[j];
        }
    }
}

void reference_activation(Backend *backend, const ActivationArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        for (int64_t j = 0; j < args->x.columns; j++) {
            float x = float_row(args->x, i)[j];
            Gate at = gate_at(args->activation, x);
            float_row(args->out, i)[j] = args->d_out.data ? float_row(args->d_out, i)[j] * at.derivative : x * at.value;
        }
    }
}
