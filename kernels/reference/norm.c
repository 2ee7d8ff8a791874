/* RMSNorm (Zhang and Sennrich): out = weight * x / sqrt(mean(x^2) + epsilon). */
#include "kernels/elements.h"
#include "kernels/reference/reference.h"

void reference_rms_norm_forward(Backend *backend, const RmsNormForwardArgs *args)
{
    int64_t width = args->x.columns;
    const float *weight = args->weight.data;
    if (args->addend.data)
        reference_add(backend, &(AddArgs){args->sum, args->x, args->addend});
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *x = float_row(args->addend.data ? args->sum : args->x, i);
        float inverse_rms = 1.0f / sqrtf(lane_dot(x, x, width) / (float)width + args->epsilon);
        *float_row(args->inverse_rms, i) = inverse_rms;
        for (int64_t j = 0; j < width; j++)
            float_row(args->out, i)[j] = x[j] * inverse_rms * weight[j];
    }
}

static float normalised(const RmsNormBackwardArgs *args, int64_t row, int64_t column)
{
    return float_row(args->x, row)[column] * *float_row(args->inverse_rms, row);
}

/* With n the normalised row and g = d_out * weight: d_x = (g - n * mean(g * n)) / rms. */
static void input_gradient(const RmsNormBackwardArgs *args, int64_t i)
{
    int64_t width = args->x.columns;
    const float *weight = args->weight.data;
    const float *d_out = float_row(args->d_out, i);
    LaneSum sum = {{0}};
    for (int64_t j = 0; j < width; j++)
        sum.lanes[j % SUM_LANES] = fmaf(d_out[j] * weight[j], normalised(args, i, j), sum.lanes[j % SUM_LANES]);
    float mean = lane_sum_total(sum) / (float)width;
    for (int64_t j = 0; j < width; j++) {
        float d_x = fmaf(normalised(args, i, j), -mean, d_out[j] * weight[j]) * *float_row(args->inverse_rms, i);
        float_row(args->d_x, i)[j] = args->d_prior.data ? float_row(args->d_prior, i)[j] + d_x : d_x;
    }
}

void reference_rms_norm_backward(Backend *backend, const RmsNormBackwardArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++)
        input_gradient(args, i);
    for (Range block = {0}; args->sink.sums.data && range_end(block) < args->x.rows;) {
        block = block_at(args->x, range_end(block));
        for (int64_t j = 0; j < args->x.columns; j++) {
            float chain = 0.0f;
            for (int64_t token = block.first; token < range_end(block); token++)
                chain = fmaf(float_row(args->d_out, token)[j], normalised(args, token, j), chain);
            sink_add(&args->sink, j, chain);
        }
    }
}
