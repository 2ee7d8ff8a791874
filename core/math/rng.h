/* Seeded draws for property tests and kernel checks. A failure prints its seed, and the same seed gives the same case.
 */
#pragma once

#include "core/base.h"
#include "core/math/random.h"

typedef struct {
    uint64_t key, counter;
} Rng;

static inline Rng rng_create(const char *purpose, int64_t seed)
{
    return (Rng){random_key((uint64_t)seed, purpose), 0};
}

/* Both ends included. */
static inline int64_t rng_integer(Rng *rng, int64_t least, int64_t most)
{
    ASSERT(least <= most);
    return least + (int64_t)(random_bits(rng->key, rng->counter++) % (uint64_t)(most - least + 1));
}

static inline bool rng_one_in(Rng *rng, int one_in)
{
    return rng_integer(rng, 1, one_in) == 1;
}

static inline double rng_uniform(Rng *rng, double least, double most)
{
    return least + (most - least) * random_uniform(rng->key, rng->counter++);
}
