/* A seeded random number generator (RNG) for property tests and kernel checks. A failure prints its seed, and the same
 * seed gives the same case. */
#pragma once

#include "core/base.h"
#include "core/math/random.h"

typedef struct {
    uint64_t key, counter;
} Rng;

/* Different purposes give independent streams from one seed. */
static inline Rng rng_create(const char *purpose, int64_t seed)
{
    return (Rng){random_key((uint64_t)seed, purpose), 0};
}

/* Returns an integer in [min, max], both ends included. */
static inline int64_t rng_integer(Rng *rng, int64_t min, int64_t max)
{
    ASSERT(min <= max);
    return min + (int64_t)(random_bits(rng->key, rng->counter++) % (uint64_t)(max - min + 1));
}

/* Returns true with a probability of 1 / `one_in`. */
static inline bool rng_one_in(Rng *rng, int one_in)
{
    return rng_integer(rng, 1, one_in) == 1;
}

/* Returns a number in [min, max). */
static inline double rng_uniform(Rng *rng, double min, double max)
{
    return min + (max - min) * random_uniform(rng->key, rng->counter++);
}
