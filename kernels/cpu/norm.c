#include "kernels/cpu/reductions.h"

void VECTOR_NAME(rms_norm_forward)(Backend *backend, const RmsNormForwardArgs *args)
{
    int64_t width = args->x.columns;
    const float *weight = args->weight.data;
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *x = float_row(args->x, i);
        if (args->addend.data) {
            const float *addend = float_row(args->addend, i);
            float *sum = float_row(args->sum, i);
#pragma omp simd
            for (int64_t j = 0; j < width; j++)
                sum[j] = x[j] + addend[j];
            x = sum;
        }
        float inverse_rms = 1.0f / sqrtf(row_dot(x, x, width) / (float)width + args->epsilon);
        *float_row(args->inverse_rms, i) = inverse_rms;
        float *out = float_row(args->out, i);
#pragma omp simd
        for (int64_t j = 0; j < width; j++)
            out[j] = x[j] * inverse_rms * weight[j];
    }
}

static void input_gradient(const RmsNormBackwardArgs *args, int64_t i, float *normalised)
{
    int64_t width = args->x.columns;
    const float *weight = args->weight.data;
    const float *x = float_row(args->x, i);
    const float *d_out = float_row(args->d_out, i);
    const float *d_prior = args->d_prior.data ? float_row(args->d_prior, i) : NULL;
    float *d_x = float_row(args->d_x, i);
    float inverse_rms = *float_row(args->inverse_rms, i);
#pragma omp simd
    for (int64_t j = 0; j < width; j++) {
        normalised[j] = x[j] * inverse_rms;
        d_x[j] = d_out[j] * weight[j];
    }
    Vector minus_mean = vector_of(-(row_dot(d_x, normalised, width) / (float)width));
    for (int64_t j = 0; j < width; j += LANES) {
        int64_t left = width - j;
        Vector value =
            vector_fma(vector_load(normalised + j), minus_mean, vector_load_some(d_x + j, left)) * inverse_rms;
        vector_store_some(d_x + j, d_prior ? vector_load_some(d_prior + j, left) + value : value, left);
    }
}

static void weight_chains_advance(const RmsNormBackwardArgs *args, int64_t token, Range columns, float *chains)
{
    const float *x = float_row(args->x, token) + columns.first;
    const float *d_out = float_row(args->d_out, token) + columns.first;
    float inverse_rms = *float_row(args->inverse_rms, token);
    for (int64_t j = 0; j < columns.count; j += LANES) {
        Vector normalised = vector_load_some(x + j, columns.count - j) * inverse_rms;
        vector_store(chains + j,
                     vector_fma(vector_load_some(d_out + j, columns.count - j), normalised, vector_load(chains + j)));
    }
}

void VECTOR_NAME(rms_norm_backward)(Backend *backend, const RmsNormBackwardArgs *args)
{
    int64_t width = args->x.columns;
    ASSERT((width + LANES) * (int64_t)sizeof(float) <= SCRATCH_BYTES);
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t i = 0; i < args->x.rows; i++)
        input_gradient(args, i, thread_scratch(backend));
    if (!args->sink.sums.data)
        return;

    int64_t task_columns = round_up(divide_up(width, backend->threads), CACHE_LINE_FLOATS);
    THREADED_FOR(backend, tensor_count(args->x))
    for (int64_t first = 0; first < width; first += task_columns) {
        Range columns = range_piece(width, first, task_columns);
        for (Range block = {0}; range_end(block) < args->x.rows;) {
            block = block_at(args->x, range_end(block));
            float *chains = memset(thread_scratch(backend), 0, (size_t)task_columns * sizeof(float));
            for (int64_t token = block.first; token < range_end(block); token++)
                weight_chains_advance(args, token, columns, chains);
            for (int64_t j = 0; j < columns.count; j += LANES)
                sink_add_some(&args->sink, first + j, chains + j, columns.count - j);
        }
    }
}
