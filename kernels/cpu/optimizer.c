/* Kernels over parameters and optimizer state: initialisation, the fingerprint, gradient clipping and AdamW. */
#include "kernels/common/optimizer.h"

#include "kernels/cpu/common/vector.h"
#include "kernels/reference/reference.h"

void VECTOR_NAME(init_normal)(Backend *backend, const InitNormalArgs *args)
{
    const TensorRegion *region = &args->region;
    THREADED_FOR(backend, tensor_numel(region->values))
    for (int64_t i = 0; i < region->values.rows; i++) {
        uint64_t row_key = random_bits(region->key, (uint64_t)(region->first_row + i));
        for (int64_t j = 0; j < region->values.columns; j++) {
            float normal = random_normal(row_key, (uint64_t)(region->first_column + j));
            float_row(region->values, i)[j] = fmaf(normal, args->init_std, args->mean);
        }
    }
}

/* Sums element_fingerprint over a row. */
static uint64_t row_fingerprint(const float *values, Range columns, uint64_t row_key)
{
    Words spread = ((Words)lane_indices() + (uint32_t)columns.first) * COLUMN_MULTIPLIER + (uint32_t)row_key;
    Words high_sums = {0};
    Longs low_sums = {0};
    int64_t j = 0;
    for (; j + LANES <= columns.count; j += LANES, spread += LANES * COLUMN_MULTIPLIER) {
        Vector value = vector_load(values + j);
        Mask is_nan = ((Mask)value & INT32_MAX) > (int32_t)float_bits(INFINITY);
        Words bits = (Words)vector_select(is_nan, vector_broadcast(float_from_bits(CANONICAL_NAN_BITS)), value);
        Words high = (bits ^ (uint32_t)(row_key >> 32)) + spread;
        MURMUR_FMIX32(high);
        Words low = spread ^ high;
        MURMUR_FMIX32(low);
        high_sums += high;
        low_sums += ((Longs)low & UINT32_MAX) + ((Longs)low >> 32);
    }
    uint64_t sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += ((uint64_t)high_sums[i] << 32) + (i < LANES / 2 ? low_sums[i] : 0);
    for (; j < columns.count; j++)
        sum += element_fingerprint(row_key, columns.first + j, values[j]);
    return sum;
}

void VECTOR_NAME(fingerprint)(Backend *backend, const FingerprintArgs *args)
{
    const TensorRegion *region = &args->region;
    Range columns = {region->first_column, region->values.columns};
    THREADED_FOR(backend, tensor_numel(region->values))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_split(region->values.rows, backend->threads, share);
        uint64_t sum = 0;
        for (int64_t i = rows.first; i < range_end(rows); i++)
            sum += row_fingerprint(float_row(region->values, i), columns,
                                   random_bits(region->key, (uint64_t)(region->first_row + i)));
#pragma omp atomic
        *args->sum += sum;
    }
}

void VECTOR_NAME(sum_squares)(Backend *backend, const SumSquaresArgs *args)
{
    const int64_t *integers = args->gradient.data;
    THREADED_FOR(backend, tensor_numel(args->gradient))
    for (int share = 0; share < backend->threads; share++) {
        Range part = range_split(tensor_numel(args->gradient), backend->threads, share);
        WideSum sum = {0};
#pragma GCC unroll 4
        for (int64_t i = part.first; i < range_end(part); i++)
            wide_sum_add_square(&sum, integers[i]);
#pragma omp critical(square_sum)
        wide_sum_store(sum, args->limbs);
    }
}

void VECTOR_NAME(clip_gradient_norm)(Backend *backend, const ClipGradientNormArgs *args)
{
    reference_clip_gradient_norm(backend, args);
}

/* Converts int64 to double, for which AVX2 has no instruction. Each half of the integer is set into the low bits of
 * a large double, and subtracting the large parts again leaves one sum to round. */
static ALWAYS_INLINE Doubles integers_to_doubles(Longs integers)
{
    Doubles low = (Doubles)((integers & UINT32_MAX) | 0x4330000000000000u);
    Doubles high = (Doubles)((integers >> 32) ^ 0x4530000080000000u);
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

/* Returns a vector of the scaled gradient, and zeroes its integers for the next step. */
static ALWAYS_INLINE Vector gradient_consume(int64_t *integers, double scale)
{
    Halves gradient;
    UNROLLED
    for (int64_t half = 0; half < 2; half++) {
        UnalignedLongs *source = (UnalignedLongs *)(integers + half * LANES / 2);
        gradient.halves[half] = __builtin_convertvector(integers_to_doubles(*source) * scale, HalfVector);
        *source = (Longs){0};
    }
    return gradient.whole;
}

static void adamw_apply(const AdamwArgs *args, Range elements)
{
    AdamwFactors factors = args->factors;
    double scale = args->clip->scale;
    float *weights = args->weights.data;
    float *firsts = args->first_moment.data;
    float *seconds = args->second_moment.data;
    int64_t *integers = args->gradient.data;
    for (int64_t i = elements.first; i < range_end(elements); i += LANES) {
        Vector gradient = gradient_consume(integers + i, scale);
        Vector first = vector_load(firsts + i);
        first = vector_fma(gradient - first, vector_broadcast(factors.one_minus_beta1), first);
        Vector second =
            vector_fma(gradient * factors.one_minus_beta2, gradient, vector_load(seconds + i) * factors.beta2);
        Vector denominator = vector_fma(vector_sqrt(second), vector_broadcast(factors.bias_correction2_rsqrt),
                                        vector_broadcast(factors.epsilon));
        vector_store(firsts + i, first);
        vector_store(seconds + i, second);
        vector_store(weights + i, vector_fma(first / denominator, vector_broadcast(-factors.step_size),
                                             vector_load(weights + i) * factors.weight_decay_factor));
    }
}

void VECTOR_NAME(adamw)(Backend *backend, const AdamwArgs *args)
{
    int64_t whole = args->clip->diverged ? 0 : tensor_numel(args->weights) / LANES * LANES;
    THREADED_FOR(backend, whole)
    for (int64_t first = 0; first < whole; first += CHUNK_ELEMENTS)
        adamw_apply(args, range_chunk(whole, first, CHUNK_ELEMENTS));

    Range rest = {whole, tensor_numel(args->weights) - whole};
    reference_adamw(backend, &(AdamwArgs){
                                 .weights = tensor_slice_columns(tensor_flatten(args->weights), rest),
                                 .first_moment = tensor_slice_columns(tensor_flatten(args->first_moment), rest),
                                 .second_moment = tensor_slice_columns(tensor_flatten(args->second_moment), rest),
                                 .gradient = tensor_slice_columns(tensor_flatten(args->gradient), rest),
                                 .clip = args->clip,
                                 .factors = args->factors,
                             });
    adamw_fingerprint(backend, args, VECTOR_NAME(fingerprint));
}
