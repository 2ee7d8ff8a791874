/* The scalar rules of the kernels that steer a pass, which all back ends share. The generator is that of Gonka's proof
 * of compute (docs/proofs.md), so its bits are fixed from outside. */
#pragma once

#include "kernels/common/elements.h"

#define FORCED_LOGIT_FLOOR (-10000.0f)
enum { FORCED_LOGIT_BASE = 100 };

HOST_DEVICE uint32_t word_rotate(uint32_t word, int bits)
{
    return word << bits | word >> (32 - bits);
}

/* One block of MurmurHash3 and its finaliser, without the length. Under one seed, no two keys give the same word. */
HOST_DEVICE uint32_t noise_mix(uint32_t key, uint32_t seed)
{
    uint32_t word = word_rotate(seed ^ word_rotate(key * 0xcc9e2d51u, 15) * 0x1b873593u, 13) * 5u + 0xe6546b64u;
    WORD_MIX(word);
    return word;
}

/* One of `count` normal values, by Box and Muller: the first half are the cosines, and the second the sines. */
HOST_DEVICE float noise_normal(uint32_t seed, int64_t count, int64_t index)
{
    int64_t half = ceil_div(count, 2);
    int64_t pair = index < half ? index : index - half;
    float length = larger_of(1e-10f, (float)noise_mix((uint32_t)pair, seed) * 0x1p-32f);
    float angle = (float)(2.0 * PORTABLE_PI) * ((float)noise_mix((uint32_t)(half + pair), seed) * 0x1p-32f);
    return sqrtf(-2.0f * (float)portable_log(length)) * (float)portable_shifted_sin(angle, index < half);
}

HOST_DEVICE float noise_value(const NoiseRow *noise, int64_t width, int64_t column)
{
    int64_t total = noise->rows * width;
    int64_t run = ceil_div(total, noise->parts);
    int64_t index = noise->row * width + column;
    int64_t part = index / run;
    float value = noise_normal(noise->seeds[part], min_i64(run, total - part * run), index - part * run);
    return noise->rounding == DTYPE_BF16  ? bf16_to_float(bf16_from_float(value))
           : noise->rounding == DTYPE_F16 ? f16_to_float(f16_from_float(value))
                                          : value;
}

HOST_DEVICE const NoiseRow *noise_row_at(Tensor noises, int64_t index)
{
    return (const NoiseRow *)((const int32_t *)noises.data + index * noises.stride);
}

HOST_DEVICE const SeededRow *seeded_row_at(Tensor steers, int64_t index)
{
    return (const SeededRow *)steers.data + index;
}

/* What a mirror is multiplied by, to be added to a row. */
HOST_DEVICE float reflection_factor(float row_times_mirror, float mirror_squared)
{
    return -2.0f * (row_times_mirror / mirror_squared);
}

HOST_DEVICE float forced_routing_logit(const ForcedRoutingArgs *args, const SeededRow *steer, int64_t expert)
{
    int64_t experts = args->logits.columns;
    uint32_t seed = ((const uint32_t *)args->seeds.data)[steer->route * args->seeds.stride];
    int64_t rung = (expert + experts - noise_mix((uint32_t)steer->step, seed) % experts) % experts;
    return rung < args->top_k ? (float)(FORCED_LOGIT_BASE + args->top_k - rung) : FORCED_LOGIT_FLOOR;
}
