/* Rotary positions, SwiGLU, GELU and dropout. */
#include "kernels/cpu/vector.h"

void VECTOR_NAME(rotary)(Backend *backend, const RotaryArgs *args)
{
    int64_t half = args->table.columns / 2;
    float direction = args->turn_back ? -1.0f : 1.0f;
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->table, index_at(args->positions, i));
        float *row = float_row(args->x, i);
        float *end = row + args->x.columns;
        for (float *x = row; x < end; x += 2 * half) {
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

void VECTOR_NAME(swiglu_forward)(Backend *backend, const SwigluForwardArgs *args)
{
    int64_t width = args->out.columns;
    THREADED_FOR(backend, tensor_count(args->out))
    for (int64_t i = 0; i < args->out.rows; i++) {
        const float *x = float_row(args->x, i);
        float *out = float_row(args->out, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector gate = vector_load_some(x + j, width - j);
            Vector up = vector_load_some(x + width + j, width - j);
            vector_store_some(out + j, gate * vector_sigmoid(gate) * up, width - j);
        }
    }
}

void VECTOR_NAME(swiglu_backward)(Backend *backend, const SwigluBackwardArgs *args)
{
    int64_t width = args->d_out.columns;
    THREADED_FOR(backend, tensor_count(args->d_out))
    for (int64_t i = 0; i < args->d_out.rows; i++) {
        const float *x = float_row(args->x, i);
        const float *d_outs = float_row(args->d_out, i);
        float *d_x = float_row(args->d_x, i);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector gate = vector_load_some(x + j, width - j);
            Vector up = vector_load_some(x + width + j, width - j);
            Vector d_out = vector_load_some(d_outs + j, width - j);
            Vector open = vector_sigmoid(gate);
            Vector slope = open * vector_fma(gate, 1.0f - open, vector_of(1.0f));
            vector_store_some(d_x + j, d_out * up * slope, width - j);
            vector_store_some(d_x + width + j, gate * open * d_out, width - j);
        }
    }
}

void VECTOR_NAME(gelu)(Backend *backend, const GeluArgs *args)
{
    int64_t width = args->x.columns;
    Vector linear = vector_of(GELU_LINEAR);
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(float_row(args->x, i) + j, width - j);
            Vector open = vector_sigmoid(x * vector_fma(x * x, vector_of(GELU_CUBIC), linear));
            Vector result = x * open;
            if (args->d_out.data) {
                Vector inner = vector_fma(x * x, vector_of(3.0f * GELU_CUBIC), linear);
                Vector slope = open * vector_fma(x * (1.0f - open), inner, vector_of(1.0f));
                result = vector_load_some(float_row(args->d_out, i) + j, width - j) * slope;
            }
            vector_store_some(float_row(args->out, i) + j, result, width - j);
        }
    }
}

void VECTOR_NAME(dropout)(Backend *backend, const DropoutArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(float_row(args->x, i) + j, width - j);
            vector_store_some(float_row(args->out, i) + j, x * vector_dropout_factors(&args->dropout, row_key, j),
                              width - j);
        }
    }
}
