/* Counter-based random numbers. Each is a function of a key and an index, with no state, so any rank can compute any of
 * them and results are reproducible in every layout. */
#pragma once

#include "core/math/portable_math.h"

/* The output function of SplitMix64 (Steele, Lea and Flood), with Stafford's constants. */
HOST_DEVICE uint64_t random_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9u;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebu;
    return value ^ (value >> 31);
}

HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t index)
{
    return random_mix(key ^ random_mix((index + 1) * 0x9e3779b97f4a7c15u));
}

/* Derives a key for one purpose from a seed or from another key, like jax.random.fold_in. */
HOST_DEVICE uint64_t random_key(uint64_t seed, const char *purpose)
{
    uint64_t key = random_bits(seed, 0);
    for (; *purpose; purpose++)
        key = random_bits(key, (unsigned char)*purpose);
    return key;
}

/* Returns a number in [0, 1). */
HOST_DEVICE double random_uniform(uint64_t key, uint64_t index)
{
    return (double)(random_bits(key, index) >> 11) * 0x1p-53;
}

/* Returns a sample of the standard normal distribution, by the Box-Muller transform. */
HOST_DEVICE float random_normal(uint64_t key, uint64_t index)
{
    uint64_t bits = random_bits(key, index);
    double radius = sqrt(-2.0 * portable_log(((double)(bits >> 32) + 0.5) * 0x1p-32));
    return (float)(radius * portable_cos((double)(uint32_t)bits * (0x1p-31 * PORTABLE_PI)));
}

/* Returns where a random permutation of [0, count) sends `index`, which shuffles without a table. It is a Feistel
 * network over the next power of four, repeated until the result is in range (Black and Rogaway's cycle walking). */
HOST_DEVICE uint64_t random_permute(uint64_t key, uint64_t count, uint64_t index)
{
    int half_bits = 1;
    while (half_bits < 32 && (count - 1) >> (2 * half_bits))
        half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    do {
        for (uint64_t round = 0; round < 6; round++) {
            uint64_t low = index & mask;
            uint64_t high = index >> half_bits;
            uint64_t mixed = (high ^ random_bits(key, low * 8 + round)) & mask;
            index = low << half_bits | mixed;
        }
    } while (index >= count);
    return index;
}
