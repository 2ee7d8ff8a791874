/* RMSNorm (Zhang and Sennrich) is out = weight * x / sqrt(mean(x^2) + epsilon). LayerNorm (Ba and others) first
 * subtracts the mean, and last adds a bias. The kernels of biases are here too. */
#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_row_dots(Backend *backend, const RowDotsArgs *args)
{
    int64_t width = args->a.columns / args->dots.rows;
    for (int64_t i = 0; i < args->a.rows; i++) {
        for (int64_t group = 0; group < args->dots.rows; group++) {
            LaneSum sum = {{0}};
            for (int64_t j = 0; j < width; j++) {
                int64_t column = group * width + j;
                float a = float_row(args->a, i)[column] * (args->weight.data ? *float_row(args->weight, column) : 1.0f);
                sum.lanes[j % SUM_LANES] = fmaf(a, float_row(args->b, i)[column], sum.lanes[j % SUM_LANES]);
            }
            float_row(args->dots, group)[i] = lane_sum_total(sum);
        }
    }
}

static float mean_at(Tensor means, int64_t row, int64_t group)
{
    return means.data ? float_row(means, row)[group] : 0.0f;
}

static void group_normalize(const NormForwardArgs *args, int64_t row, int64_t group)
{
    int64_t width = args->weight.rows;
    const float *x = float_row(args->addend.data ? args->sum : args->x, row) + group * width;
    float *out = float_row(args->out, row) + group * width;
    LaneSum sum = {{0}};
    for (int64_t j = 0; j < width; j++)
        sum.lanes[j % SUM_LANES] += x[j];
    if (args->means.data)
        float_row(args->means, row)[group] = lane_sum_total(sum) / (float)width;
    for (int64_t j = 0; j < width; j++)
        out[j] = x[j] - mean_at(args->means, row, group);
    float inverse_rms =
        1.0f / sqrtf(row_mean(&args->partitioned, row, lane_dot(out, out, width), width, 1.0f) + args->epsilon);
    float_row(args->inverse_rms, row)[group] = inverse_rms;
    for (int64_t j = 0; j < width; j++) {
        out[j] = out[j] * inverse_rms * *float_row(args->weight, j);
        if (args->bias.data)
            out[j] += *float_row(args->bias, j);
    }
}

void reference_norm_forward(Backend *backend, const NormForwardArgs *args)
{
    if (args->addend.data)
        reference_add(backend, &(AddArgs){args->sum, args->x, args->addend});
    for (int64_t i = 0; i < args->x.rows; i++)
        for (int64_t group = 0; group < args->inverse_rms.columns; group++)
            group_normalize(args, i, group);
}

static float normalized(const NormBackwardArgs *args, int64_t row, int64_t column)
{
    int64_t group = column / args->weight.rows;
    return (float_row(args->x, row)[column] - mean_at(args->means, row, group)) *
           float_row(args->inverse_rms, row)[group];
}

/* With n the normalised row and g = d_out * weight: d_x = (g - n * mean(g * n)) / rms. LayerNorm centres g too. */
static void input_gradient(const NormBackwardArgs *args, int64_t i, int64_t group)
{
    int64_t width = args->weight.rows;
    int64_t first = group * width;
    const float *weight = args->weight.data;
    const float *d_out = float_row(args->d_out, i) + first;
    LaneSum products = {{0}};
    LaneSum gradients = {{0}};
    for (int64_t j = 0; j < width; j++) {
        float *lane = &products.lanes[j % SUM_LANES];
        *lane = fmaf(d_out[j] * weight[j], normalized(args, i, first + j), *lane);
        gradients.lanes[j % SUM_LANES] += d_out[j] * weight[j];
    }
    float mean =
        row_mean(&args->partitioned, i, lane_sum_total(products), width, float_row(args->inverse_rms, i)[group]);
    float gradient_mean = args->means.data ? lane_sum_total(gradients) / (float)width : 0.0f;
    for (int64_t j = 0; j < width; j++) {
        float d_x = fmaf(normalized(args, i, first + j), -mean, d_out[j] * weight[j] - gradient_mean) *
                    float_row(args->inverse_rms, i)[group];
        float_row(args->d_x, i)[first + j] = args->d_prior.data ? float_row(args->d_prior, i)[first + j] + d_x : d_x;
    }
}

void reference_norm_backward(Backend *backend, const NormBackwardArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++)
        for (int64_t group = 0; group < args->inverse_rms.columns; group++)
            input_gradient(args, i, group);

    for (Range block = {0}; args->accumulator.sums.data && range_end(block) < args->x.rows;) {
        block = gradient_block_at(args->x, range_end(block));
        for (int64_t j = 0; j < args->x.columns; j++) {
            float chain = 0.0f;
            for (int64_t token = block.first; token < range_end(block); token++)
                chain = fmaf(float_row(args->d_out, token)[j], normalized(args, token, j), chain);
            accumulator_add(&args->accumulator, j % args->weight.rows, chain);
        }
    }
}

void reference_bias_or_scale(Backend *backend, const BiasOrScaleArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++)
        for (int64_t j = 0; j < args->x.columns; j++) {
            float *x = float_row(args->x, i) + j;
            *x = args->multiplies ? *x * *float_row(args->vector, j) : *x + *float_row(args->vector, j);
        }
}

void reference_bias_backward(Backend *backend, const BiasBackwardArgs *args)
{
    for (Range block = {0}; range_end(block) < args->d_out.rows;) {
        block = gradient_block_at(args->d_out, range_end(block));
        for (int64_t j = 0; j < args->d_out.columns; j++) {
            float chain = 0.0f;
            for (int64_t token = block.first; token < range_end(block); token++)
                chain += float_row(args->d_out, token)[j];
            accumulator_add(&args->accumulator, j, chain);
        }
    }
}
