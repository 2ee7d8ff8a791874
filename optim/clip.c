#include "optim/clip.h"

#include <math.h>

double clip_norm_of(const int64_t limbs[SQUARE_SUM_LIMBS])
{
    /* Carrying first makes the rounding depend on the total alone, not on how ranks divided it. */
    int64_t carry = 0;
    double total = 0.0;
    for (int i = 0; i < SQUARE_SUM_LIMBS; i++) {
        carry += limbs[i];
        total += ldexp((double)(carry & UINT32_MAX), 32 * i);
        carry >>= 32;
    }
    return sqrt(total) * GRADIENT_STEP;
}

double clip_factor(double norm, double limit)
{
    return limit > 0.0 ? fmin(1.0, limit / (norm + 1e-6)) : 1.0;
}
