/* Rotary positions (Su and others), SwiGLU (Shazeer), GELU (Hendrycks and Gimpel) and dropout. */
#include "kernels/elements.h"
#include "kernels/reference/reference.h"

void reference_rotary(Backend *backend, const RotaryArgs *args)
{
    int64_t half = args->table.columns / 2;
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->table, index_at(args->positions, i));
        for (int64_t head = 0; head < args->x.columns; head += 2 * half) {
            float *x = float_row(args->x, i) + head;
            for (int64_t j = 0; j < half; j++) {
                float cosine = angles[j];
                float sine = args->turn_back ? -angles[half + j] : angles[half + j];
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

void reference_swiglu_forward(Backend *backend, const SwigluForwardArgs *args)
{
    int64_t width = args->out.columns;
    for (int64_t i = 0; i < args->out.rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        for (int64_t j = 0; j < width; j++)
            float_row(args->out, i)[j] = gate[j] * sigmoid(gate[j]) * up[j];
    }
}

void reference_swiglu_backward(Backend *backend, const SwigluBackwardArgs *args)
{
    int64_t width = args->d_out.columns;
    for (int64_t i = 0; i < args->d_out.rows; i++) {
        const float *gate = float_row(args->x, i);
        const float *up = gate + width;
        const float *d_out = float_row(args->d_out, i);
        for (int64_t j = 0; j < width; j++) {
            float open = sigmoid(gate[j]);
            float slope = open * fmaf(gate[j], 1.0f - open, 1.0f);
            float_row(args->d_x, i)[j] = d_out[j] * up[j] * slope;
            float_row(args->d_x, i)[width + j] = gate[j] * open * d_out[j];
        }
    }
}

void reference_gelu(Backend *backend, const GeluArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        for (int64_t j = 0; j < args->x.columns; j++) {
            float x = float_row(args->x, i)[j];
            float open = sigmoid(x * fmaf(x * x, GELU_CUBIC, GELU_LINEAR));
            float slope = open * fmaf(x * (1.0f - open), fmaf(x * x, 3.0f * GELU_CUBIC, GELU_LINEAR), 1.0f);
            float_row(args->out, i)[j] = args->d_out.data ? float_row(args->d_out, i)[j] * slope : x * open;
        }
    }
}

void reference_dropout(Backend *backend, const DropoutArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < args->x.columns; j++)
            float_row(args->out, i)[j] = float_row(args->x, i)[j] * dropout_factor(&args->dropout, row_key, j);
    }
}
