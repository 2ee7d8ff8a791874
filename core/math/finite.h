/* Checks that an array holds no infinity and no NaN. */
#pragma once

#include "core/math/portable_math.h"

/* The loop has no early exit, so that the compiler vectorises it. */
static inline bool floats_are_finite(const float *values, int64_t count)
{
    const uint32_t exponent = 0x7f800000;
    uint32_t found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= (float_bits(values[i]) & exponent) == exponent;
    return !found;
}
