/* Seeded draws for property tests and kernel checks. A failure prints its seed, and the same seed gives the same case.
 */
#pragma once

#include "core/base.h"
#include "core/random.h"

typedef struct {
    uint64_t key, count;
} Draw;

static inline Draw draw_begin(const char *purpose, int64_t seed)
{
    return (Draw){random_key((uint64_t)seed, purpose), 0};
}

/* Both ends included. */
static inline int64_t draw_integer(Draw *draw, int64_t least, int64_t most)
{
    ASSERT(least <= most);
    return least + (int64_t)(random_bits(draw->key, draw->count++) % (uint64_t)(most - least + 1));
}

static inline bool draw_chance(Draw *draw, int one_in)
{
    return draw_integer(draw, 1, one_in) == 1;
}

static inline double draw_real(Draw *draw, double least, double most)
{
    return least + (most - least) * random_uniform(draw->key, draw->count++);
}
