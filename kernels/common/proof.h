/* The scalar rules of noise, reflect and forced_routing, which all backends share. The generator is that of Gonka's
 * proof of compute, so its bits are fixed from outside. */
#pragma once

#include "kernels/common/elements.h"

#define FORCED_LOGIT_FLOOR (-10000.0f)
enum { FORCED_LOGIT_BASE = 100 };

HOST_DEVICE uint32_t word_rotate(uint32_t word, int bits)
{
    return word << bits | word >> (32 - bits);
}

/* Hashes with one block of MurmurHash3 and its finaliser, without the length. Under one seed, no two keys give the
 * same word. */
HOST_DEVICE uint32_t noise_mix(uint32_t key, uint32_t seed)
{
    uint32_t word = word_rotate(seed ^ word_rotate(key * 0xcc9e2d51u, 15) * 0x1b873593u, 13) * 5u + 0xe6546b64u;
    MURMUR_FMIX32(word);
    return word;
}

/* Returns one of `count` normal values, by the Box-Muller transform. The first half are the cosines, and the second
 * the sines. */
HOST_DEVICE float noise_normal(uint32_t seed, int64_t count, int64_t index)
{
    int64_t half = ceil_div(count, 2);
    int64_t pair = index < half ? index : index - half;
    float length = larger_of(1e-10f, (float)noise_mix((uint32_t)pair, seed) * 0x1p-32f);
    float angle = (float)(2.0 * PORTABLE_PI) * ((float)noise_mix((uint32_t)(half + pair), seed) * 0x1p-32f);
    return sqrtf(-2.0f * (float)portable_log(length)) * (float)portable_shifted_sin(angle, index < half);
}

/* Returns one element of a row of noise that is `width` wide. */
HOST_DEVICE float noise_value(const NoiseRow *noise, int64_t width, int64_t column)
{
    int64_t total = noise->rows * width;
    int64_t run = ceil_div(total, noise->parts);
    int64_t index = noise->row * width + column;
    int64_t part = index / run;
    float value = noise_normal(noise->seeds[part], min_i64(run, total - part * run), index - part * run);
    if (noise->rounding == DTYPE_BF16)
        return bf16_to_float(bf16_from_float(value));
    if (noise->rounding == DTYPE_F16)
        return f16_to_float(f16_from_float(value));
    return value;
}

HOST_DEVICE const NoiseRow *noise_row_at(Tensor noise_rows, int64_t index)
{
    return (const NoiseRow *)((const int32_t *)noise_rows.data + index * noise_rows.stride);
}

HOST_DEVICE const SeededRow *seeded_row_at(Tensor seeded_rows, int64_t index)
{
    return (const SeededRow *)seeded_rows.data + index;
}

/* A Householder reflection adds the reflector times this factor to the row. */
HOST_DEVICE float reflection_factor(float row_dot_reflector, float reflector_squared)
{
    return -2.0f * (row_dot_reflector / reflector_squared);
}

HOST_DEVICE float forced_routing_logit(const ForcedRoutingArgs *args, const SeededRow *seeded, int64_t expert)
{
    int64_t experts = args->logits.columns;
    uint32_t seed = ((const uint32_t *)args->seeds.data)[seeded->route * args->seeds.stride];
    int64_t first_expert = noise_mix((uint32_t)seeded->step, seed) % experts;
    int64_t order = (expert + experts - first_expert) % experts;
    return order < args->top_k ? (float)(FORCED_LOGIT_BASE + args->top_k - order) : FORCED_LOGIT_FLOOR;
}
