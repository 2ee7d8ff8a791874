/* The scalar rules of the fingerprint, the gradient norm, clipping and AdamW, which all backends share. */
#pragma once

#include "kernels/common/elements.h"

/* Hashes an element by two Feistel rounds over (bits, column) under its row's key, so a change to either one always
 * changes the result. */
HOST_DEVICE uint64_t element_fingerprint(uint64_t row_key, int64_t column, float value)
{
    uint32_t low = (uint32_t)column * COLUMN_MULTIPLIER + (uint32_t)row_key;
    uint32_t high = (float_canonical_bits(value) ^ (uint32_t)(row_key >> 32)) + low;
    MURMUR_FMIX32(high);
    low ^= high;
    MURMUR_FMIX32(low);
    return (uint64_t)high << 32 | low;
}

/* This unsigned integer of 192 bits holds the sum of the squares of any gradient. */
typedef struct {
    unsigned __int128 low;
    uint64_t high;
} WideSum;

HOST_DEVICE void wide_sum_add_square(WideSum *sum, int64_t value)
{
    unsigned __int128 square = (unsigned __int128)((__int128)value * value);
    sum->low += square;
    bool carry = sum->low < square;
    sum->high += carry;
}

/* Adds the sum to the limbs with carry, so that every limb stays below 2^32 however the work was divided. */
HOST_DEVICE void wide_sum_store(WideSum sum, int64_t *limbs)
{
    int64_t carry = 0;
    for (int i = 0; i < SUM_SQUARES_LIMBS; i++) {
        uint32_t limb = i < 4 ? (uint32_t)(sum.low >> (32 * i)) : (uint32_t)(sum.high >> (32 * (i - 4)));
        carry += limbs[i] + limb;
        limbs[i] = carry & UINT32_MAX;
        carry >>= 32;
    }
}

/* Returns the gradient norm and the clipping scale. Carrying first makes the rounding depend on the total alone, not
 * on how ranks divided it. */
HOST_DEVICE ClipResult clip_result_compute(const int64_t *limbs, double max_norm, bool diverged)
{
    int64_t carry = 0;
    double total = 0.0;
    for (int i = 0; i < SUM_SQUARES_LIMBS; i++) {
        carry += limbs[i];
        total += ldexp((double)(carry & UINT32_MAX), 32 * i);
        carry >>= 32;
    }
    double norm = sqrt(total) * GRADIENT_RESOLUTION;
    double factor = max_norm > 0.0 ? fmin(1.0, max_norm / (norm + 1e-6)) : 1.0;
    return (ClipResult){norm, GRADIENT_RESOLUTION * factor, diverged};
}

/* Updates one weight and its first and second moments. */
HOST_DEVICE void adamw_element(const AdamwFactors *factors, float gradient, float *weight, float *first, float *second)
{
    *first = fmaf(gradient - *first, factors->one_minus_beta1, *first);
    *second = fmaf(gradient * factors->one_minus_beta2, gradient, *second * factors->beta2);
    float denominator = fmaf(sqrtf(*second), factors->bias_correction2_rsqrt, factors->epsilon);
    *weight = fmaf(*first / denominator, -factors->step_size, *weight * factors->weight_decay_factor);
}

/* CPU backends take an update's fingerprint afterwards, with their own fingerprint kernel. */
static inline void adamw_fingerprint(Backend *backend, const AdamwArgs *args,
                                     void (*kernel)(Backend *, const FingerprintArgs *))
{
    const StateFingerprint *state = &args->fingerprint;
    const Tensor tensors[] = {args->weights, args->first_moment, args->second_moment};
    for (int i = 0; state->sum && i < COUNT_OF(tensors); i++) {
        FingerprintArgs one = {state->sum,
                               {.values = tensors[i],
                                .key = state->keys[i],
                                .first_row = state->first_row,
                                .first_column = state->first_column}};
        kernel(backend, &one);
    }
}
