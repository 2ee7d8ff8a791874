/* Rotary positions, activations, gated units and dropout. */
#include "kernels/cpu/vector.h"

void VECTOR_NAME(rotary)(Backend *backend, const RopeArgs *args)
{
    int64_t half = args->cos_sin_cache.columns / 2;
    float direction = args->inverse ? -1.0f : 1.0f;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->cos_sin_cache, index_at(args->positions, i));
        float *row = float_row(args->x, i);
        float *end = row + args->x.columns;
        for (float *x = row; x < end; x += args->head_dim) {
            for (int64_t j = 0; j < half; j += LANES) {
                Vector cosine = vector_load_some(angles + j, half - j);
                Vector sine = vector_load_some(angles + half + j, half - j) * direction;
                Vector first = vector_load_some(x + j, half - j);
                Vector second = vector_load_some(x + half + j, half - j);
                vector_store_some(x + j, first * cosine - second * sine, half - j);
                vector_store_some(x + half + j, second * cosine + first * sine, half - j);
            }
        }
    }
}

static ALWAYS_INLINE Vector vector_sigmoid(Vector x)
{
    return 1.0f / (1.0f + vector_exp(-x));
}

/* An activation's value is x * open, and its derivative is `slope`. */
typedef struct {
    Vector open, slope;
} Gate;

static ALWAYS_INLINE Gate sigmoid_gate(Vector x, Vector inner, Vector rise)
{
    Vector open = vector_sigmoid(inner);
    return (Gate){open, open * vector_fma(x * (1.0f - open), rise, vector_of(1.0f))};
}

static ALWAYS_INLINE Gate normal_gate(Vector x)
{
    const float polynomial[] = TAIL_POLYNOMIAL;
    Vector density = vector_exp(x * x * -0.5f) * NORMAL_PEAK;
    Vector t = 1.0f / vector_fma((Vector)((Mask)x & INT32_MAX), vector_of(TAIL_SPREAD), vector_of(1.0f));
    Vector sum = vector_of(polynomial[TAIL_DEGREE]);
    UNROLLED
    for (int power = TAIL_DEGREE - 1; power >= 0; power--)
        sum = vector_fma(sum, t, vector_of(polynomial[power]));
    Vector tail = sum * t * density;
    Vector open = vector_select(x > 0.0f, 1.0f - tail, tail);
    return (Gate){open, vector_fma(x, density, open)};
}

static ALWAYS_INLINE Gate gate_at(Activation activation, Vector x)
{
    Vector linear = vector_of(GELU_LINEAR);
    Vector open;
    switch (activation) {
    case ACTIVATION_SILU:
        open = vector_sigmoid(x);
        return (Gate){open, open * vector_fma(x, 1.0f - open, vector_of(1.0f))};
    case ACTIVATION_GELU_TANH:
        return sigmoid_gate(x, x * vector_fma(x * x, vector_of(GELU_CUBIC), linear),
                            vector_fma(x * x, vector_of(3.0f * GELU_CUBIC), linear));
    case ACTIVATION_GELU_ERF:
        return normal_gate(x);
    case ACTIVATION_GELU_SIGMOID:
        return sigmoid_gate(x, x * GELU_STEEPNESS, vector_of(GELU_STEEPNESS));
    default:
        open = vector_select(x > 0.0f, vector_of(1.0f), (Vector){0});
        return (Gate){open, open};
    }
}

void VECTOR_NAME(swiglu_forward)(Backend *backend, const GatedActivationForwardArgs *args)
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
            vector_store_some(out + j, gate * gate_at(args->activation, gate).open * up, width - j);
        }
    }
}

void VECTOR_NAME(swiglu_backward)(Backend *backend, const GatedActivationBackwardArgs *args)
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
            vector_store_some(d_x + j, d_out * up * at.slope, width - j);
            vector_store_some(d_x + width + j, gate * at.open * d_out, width - j);
        }
    }
}

void VECTOR_NAME(gelu)(Backend *backend, const ActivationArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *row = float_row(args->x, i);
        const float *d_out = args->d_out.data ? float_row(args->d_out, i) : NULL;
        float *out = float_row(args->out, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(row + j, width - j);
            Vector result = d_out ? vector_load_some(d_out + j, width - j) * gate_at(args->activation, x).slope
                                  : x * gate_at(args->activation, x).open;
            vector_store_some(out + j, result, width - j);
        }
    }
}

void VECTOR_NAME(dropout)(Backend *backend, const DropoutArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(float_row(args->x, i) + j, width - j);
            Vector factors = vector_dropout_factors(&args->dropout, row_key, args->first_column + j);
            for (int lane = 0; args->dropout.jitter != 0.0f && lane < LANES; lane++)
                factors[lane] = noise_factor(args, row_key, j + lane);
            vector_store_some(float_row(args->out, i) + j, x * factors, width - j);
        }
    }
}
