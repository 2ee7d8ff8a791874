/* RMSNorm and LayerNorm, and biases, whose gradients are sums down the same columns. */
#include "kernels/cpu/common/reductions.h"

/* Returns NULL for an absent tensor. */
static float *group_at(Tensor tensor, int64_t row, int64_t group, int64_t width)
{
    return tensor.data ? float_row(tensor, row) + group * width : NULL;
}

void VECTOR_NAME(row_dots)(Backend *backend, const RowDotsArgs *args)
{
    int64_t width = args->a.columns / args->dots.rows;
    ASSERT(width * (int64_t)sizeof(float) <= SCRATCH_BYTES);
    THREADED_FOR(backend, tensor_numel(args->a))
    for (int64_t i = 0; i < args->a.rows; i++) {
        for (int64_t group = 0; group < args->dots.rows; group++) {
            const float *a = group_at(args->a, i, group, width);
            if (args->weight.data) {
                const float *weight = float_row(args->weight, group * width);
                float *weighted = thread_scratch(backend);
#pragma omp simd
                for (int64_t j = 0; j < width; j++)
                    weighted[j] = a[j] * weight[j];
                a = weighted;
            }
            float_row(args->dots, group)[i] = row_dot(a, group_at(args->b, i, group, width), width);
        }
    }
}

static void group_normalize(const NormForwardArgs *args, int64_t row, int64_t group)
{
    int64_t width = args->weight.rows;
    const float *weight = args->weight.data;
    const float *x = group_at(args->addend.data ? args->sum : args->x, row, group, width);
    float *out = group_at(args->out, row, group, width);
    if (args->means.data) {
        float mean = row_sum(x, width) / (float)width;
        float_row(args->means, row)[group] = mean;
#pragma omp simd
        for (int64_t j = 0; j < width; j++)
            out[j] = x[j] - mean;
        x = out;
    }
    float inverse_rms =
        1.0f / sqrtf(row_mean(&args->partitioned, row, row_dot(x, x, width), width, 1.0f) + args->epsilon);
    float_row(args->inverse_rms, row)[group] = inverse_rms;
#pragma omp simd
    for (int64_t j = 0; j < width; j++)
        out[j] = x[j] * inverse_rms * weight[j];
    if (args->bias.data)
        floats_add(out, out, args->bias.data, width);
}

void VECTOR_NAME(norm_forward)(Backend *backend, const NormForwardArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        if (args->addend.data)
            floats_add(float_row(args->sum, i), float_row(args->x, i), float_row(args->addend, i), args->x.columns);
        for (int64_t group = 0; group < args->inverse_rms.columns; group++)
            group_normalize(args, i, group);
    }
}

static void input_gradient(const NormBackwardArgs *args, int64_t i, int64_t group, float *normalized)
{
    int64_t width = args->weight.rows;
    const float *weight = args->weight.data;
    const float *x = float_row(args->x, i) + group * width;
    const float *d_out = float_row(args->d_out, i) + group * width;
    const float *d_prior = group_at(args->d_prior, i, group, width);
    float *d_x = float_row(args->d_x, i) + group * width;
    float inverse_rms = float_row(args->inverse_rms, i)[group];
    float mean = args->means.data ? float_row(args->means, i)[group] : 0.0f;
#pragma omp simd
    for (int64_t j = 0; j < width; j++) {
        normalized[j] = (x[j] - mean) * inverse_rms;
        d_x[j] = d_out[j] * weight[j];
    }
    Vector minus_mean =
        vector_broadcast(-row_mean(&args->partitioned, i, row_dot(d_x, normalized, width), width, inverse_rms));
    float gradient_mean = args->means.data ? row_sum(d_x, width) / (float)width : 0.0f;
    for (int64_t j = 0; j < width; j += LANES) {
        int64_t left = width - j;
        Vector value =
            vector_fma(vector_load(normalized + j), minus_mean, vector_load_some(d_x + j, left) - gradient_mean) *
            inverse_rms;
        vector_store_some(d_x + j, d_prior ? vector_load_some(d_prior + j, left) + value : value, left);
    }
}

/* Without `x`, the chains are those of a bias. */
static void chains_advance(const NormBackwardArgs *args, int64_t token, int64_t group, Range columns, float *chains)
{
    int64_t first = group * args->accumulator.sums.rows + columns.first;
    const float *d_out = float_row(args->d_out, token) + first;
    if (!args->x.data) {
        floats_add(chains, chains, d_out, columns.count);
        return;
    }
    const float *x = float_row(args->x, token) + first;
    float inverse_rms = float_row(args->inverse_rms, token)[group];
    float mean = args->means.data ? float_row(args->means, token)[group] : 0.0f;
    for (int64_t j = 0; j < columns.count; j += LANES) {
        Vector normalized = (vector_load_some(x + j, columns.count - j) - mean) * inverse_rms;
        vector_store(chains + j,
                     vector_fma(vector_load_some(d_out + j, columns.count - j), normalized, vector_load(chains + j)));
    }
}

/* Sums the gradient of a weight or a bias over the tokens. Each thread takes a range of columns. */
static void columns_sum(Backend *backend, const NormBackwardArgs *args)
{
    int64_t width = args->accumulator.sums.rows;
    int64_t task_columns = min_i64(CHUNK_ELEMENTS, round_up(ceil_div(width, backend->threads), CACHE_LINE_FLOATS));
    THREADED_FOR(backend, tensor_numel(args->d_out))
    for (int64_t first = 0; first < width; first += task_columns) {
        Range columns = range_chunk(width, first, task_columns);
        for (Range block = {0}; range_end(block) < args->d_out.rows;) {
            block = gradient_block_at(args->d_out, range_end(block));
            for (int64_t group = 0; group < args->d_out.columns / width; group++) {
                float *chains = memset(thread_scratch(backend), 0, (size_t)task_columns * sizeof(float));
                for (int64_t token = block.first; token < range_end(block); token++)
                    chains_advance(args, token, group, columns, chains);
                for (int64_t j = 0; j < columns.count; j += LANES)
                    accumulator_add_some(&args->accumulator, first + j, chains + j, columns.count - j);
            }
        }
    }
}

void VECTOR_NAME(norm_backward)(Backend *backend, const NormBackwardArgs *args)
{
    ASSERT((args->weight.rows + LANES) * (int64_t)sizeof(float) <= SCRATCH_BYTES);
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++)
        for (int64_t group = 0; group < args->inverse_rms.columns; group++)
            input_gradient(args, i, group, thread_scratch(backend));
    if (args->accumulator.sums.data)
        columns_sum(backend, args);
}

void VECTOR_NAME(bias_or_scale)(Backend *backend, const BiasOrScaleArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        float *x = float_row(args->x, i);
        const float *vector = args->vector.data;
        if (!args->multiplies) {
            floats_add(x, x, vector, args->x.columns);
            continue;
        }
#pragma omp simd
        for (int64_t j = 0; j < args->x.columns; j++)
            x[j] *= vector[j];
    }
}

void VECTOR_NAME(bias_backward)(Backend *backend, const BiasBackwardArgs *args)
{
    columns_sum(backend, &(NormBackwardArgs){.accumulator = args->accumulator, .d_out = args->d_out});
}
