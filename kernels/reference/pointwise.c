/* Rotary positions (Su and others), gated units (Shazeer), GELU (Hendrycks and Gimpel) and dropout. */
#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_rotary(Backend *backend, const RopeArgs *args)
{
    int64_t half = args->cos_sin_cache.columns / 2;
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->cos_sin_cache, index_at(args->positions, i));
        for (int64_t head = 0; head < args->x.columns; head += args->head_dim) {
            float *x = float_row(args->x, i) + head;
            for (int64_t j = 0; j < half; j++) {
                float cosine = angles[j];
                float sine = args->inverse ? -angles[half + j] : angles[half + j];
                float first = x[j];
                x[j] = first * cosine - x[half + j] * sine;
                x[half + j] = x[half + j] * cosine + first * sine;
            }
        }
    }
}

static float sigmoid(float x)
{
    return 1.0f / (1.0f + portable_expf(-x));
}

/* An activation's value is x * open, and its derivative is `slope`. */
typedef struct {
    float open, slope;
} Gate;

/* For sigmoid(inner), where `rise` is the derivative of `inner`. */
static Gate sigmoid_gate(float x, float inner, float rise)
{
    float open = sigmoid(inner);
    return (Gate){open, open * fmaf(x * (1.0f - open), rise, 1.0f)};
}

static Gate normal_gate(float x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    float density = portable_expf(x * x * -0.5f) * NORMAL_PEAK;
    float t = 1.0f / fmaf(fabsf(x), TAIL_SPREAD, 1.0f);
    float sum = polynomial[TAIL_DEGREE];
    for (int power = TAIL_DEGREE - 1; power >= 0; power--)
        sum = fmaf(sum, t, polynomial[power]);
    float tail = sum * t * density;
    float open = x > 0.0f ? 1.0f - tail : tail;
    return (Gate){open, fmaf(x, density, open)};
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
        return sigmoid_gate(x, x * GELU_STEEPNESS, GELU_STEEPNESS);
    default:
        return x > 0.0f ? (Gate){1.0f, 1.0f} : (Gate){0.0f, 0.0f};
    }
}

void reference_swiglu_forward(Backend *backend, const GatedActivationForwardArgs *args)
{
    int64_t width = args->out.columns;
    int64_t rows = rows_in_use(args->out, args->row_count);
    for (int64_t i = 0; i < rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        for (int64_t j = 0; j < width; j++)
            float_row(args->out, i)[j] = gate[j] * gate_at(args->activation, gate[j]).open * up[j];
    }
}

void reference_swiglu_backward(Backend *backend, const GatedActivationBackwardArgs *args)
{
    int64_t width = args->d_out.columns;
    int64_t rows = rows_in_use(args->d_out, args->row_count);
    for (int64_t i = 0; i < rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        const float *d_out = float_row(args->d_out, i);
        for (int64_t j = 0; j < width; j++) {
            Gate at = gate_at(args->activation, gate[j]);
            float_row(args->d_x, i)[j] = d_out[j] * up[j] * at.slope;
            float_row(args->d_x, i)[width + j] = gate[j] * at.open * d_out[j];
        }
    }
}

void reference_gelu(Backend *backend, const ActivationArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        for (int64_t j = 0; j < args->x.columns; j++) {
            float x = float_row(args->x, i)[j];
            Gate at = gate_at(args->activation, x);
            float_row(args->out, i)[j] = args->d_out.data ? float_row(args->d_out, i)[j] * at.slope : x * at.open;
        }
    }
}

void reference_dropout(Backend *backend, const DropoutArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < args->x.columns; j++)
            float_row(args->out, i)[j] = float_row(args->x, i)[j] * noise_factor(args, row_key, j);
    }
}
