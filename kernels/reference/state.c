/* Kernels over the training state: initialisation, the fingerprint, the gradient's norm and AdamW. */
#include "kernels/elements.h"
#include "kernels/reference/reference.h"

void reference_initialise(Backend *backend, const InitialiseArgs *args)
{
    const Patch *patch = &args->patch;
    for (int64_t i = 0; i < patch->values.rows; i++) {
        uint64_t row_key = random_bits(patch->key, (uint64_t)(patch->first_row + i));
        for (int64_t j = 0; j < patch->values.columns; j++) {
            float normal = random_normal(row_key, (uint64_t)(patch->first_column + j));
            float_row(patch->values, i)[j] = fmaf(normal, args->deviation, args->mean);
        }
    }
}

void reference_fingerprint(Backend *backend, const FingerprintArgs *args)
{
    const Patch *patch = &args->patch;
    for (int64_t i = 0; i < patch->values.rows; i++) {
        uint64_t row_key = random_bits(patch->key, (uint64_t)(patch->first_row + i));
        for (int64_t j = 0; j < patch->values.columns; j++)
            *args->sum += element_fingerprint(row_key, patch->first_column + j, float_row(patch->values, i)[j]);
    }
}

void reference_square_sum(Backend *backend, const SquareSumArgs *args)
{
    WideSum sum = {0};
    for (int64_t i = 0; i < tensor_count(args->integers); i++)
        wide_sum_add_square(&sum, integer_row(args->integers, 0)[i]);
    wide_sum_store(sum, args->limbs);
}

void reference_adamw(Backend *backend, const AdamwArgs *args)
{
    const AdamwFactors *factors = &args->factors;
    float *weights = args->weights.data;
    float *first = args->first_moment.data;
    float *second = args->second_moment.data;
    int64_t *integers = args->gradient.data;
    for (int64_t i = 0; i < tensor_count(args->weights); i++) {
        float gradient = (float)((double)integers[i] * factors->gradient_scale);
        integers[i] = 0;
        first[i] = fmaf(gradient - first[i], factors->first_gain, first[i]);
        second[i] = fmaf(gradient * factors->second_gain, gradient, second[i] * factors->second_decay);
        float spread = fmaf(sqrtf(second[i]), factors->root_correction, factors->epsilon);
        weights[i] = fmaf(first[i] / spread, -factors->step_size, weights[i] * factors->retained);
    }
}
