/* Kernels over parameters and optimizer state: initialisation, the fingerprint, gradient clipping and AdamW. */
#include "kernels/common/optimizer.h"

#include "kernels/reference/reference.h"

void reference_init_normal(Backend *backend, const InitNormalArgs *args)
{
    const TensorRegion *region = &args->region;
    for (int64_t i = 0; i < region->values.rows; i++) {
        uint64_t row_key = random_bits(region->key, (uint64_t)(region->first_row + i));
        for (int64_t j = 0; j < region->values.columns; j++) {
            float normal = random_normal(row_key, (uint64_t)(region->first_column + j));
            float_row(region->values, i)[j] = fmaf(normal, args->init_std, args->mean);
        }
    }
}

void reference_fingerprint(Backend *backend, const FingerprintArgs *args)
{
    const TensorRegion *region = &args->region;
    for (int64_t i = 0; i < region->values.rows; i++) {
        uint64_t row_key = random_bits(region->key, (uint64_t)(region->first_row + i));
        for (int64_t j = 0; j < region->values.columns; j++)
            *args->sum += element_fingerprint(row_key, region->first_column + j, float_row(region->values, i)[j]);
    }
}

void reference_sum_squares(Backend *backend, const SumSquaresArgs *args)
{
    WideSum sum = {0};
    for (int64_t i = 0; i < tensor_numel(args->gradient); i++)
        wide_sum_add_square(&sum, integer_row(args->gradient, 0)[i]);
    wide_sum_store(sum, args->limbs);
}

void reference_clip_gradient_norm(Backend *backend, const ClipGradientNormArgs *args)
{
    const int64_t *totals = args->totals.data;
    bool diverged = false;
    for (int64_t i = SUM_SQUARES_LIMBS; i < args->totals.columns; i++)
        diverged |= totals[i] != 0;
    *args->result = clip_result_compute(totals, args->max_norm, diverged);
}

void reference_adamw(Backend *backend, const AdamwArgs *args)
{
    int64_t *integers = args->gradient.data;
    for (int64_t i = 0; i < tensor_numel(args->weights); i++) {
        float gradient = (float)((double)integers[i] * args->clip->scale);
        integers[i] = 0;
        if (!args->clip->diverged)
            adamw_element(&args->factors, gradient, float_row(args->weights, 0) + i,
                          float_row(args->first_moment, 0) + i, float_row(args->second_moment, 0) + i);
    }
    adamw_fingerprint(backend, args, reference_fingerprint);
}
