/* SIMD sums along rows and into fixed-point gradients, in the order that the reference sets. */
#pragma once

#include "kernels/cpu/common/vector.h"

/* `out` may be either input. */
static inline void floats_add(float *out, const float *a, const float *b, int64_t count)
{
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        out[j] = a[j] + b[j];
}

static ALWAYS_INLINE LaneSum lanes_spill(const Vector lanes[SUM_VECTORS])
{
    LaneSum sum;
    UNROLLED
    for (int64_t i = 0; i < SUM_VECTORS; i++)
        vector_store(sum.lanes + i * LANES, lanes[i]);
    return sum;
}

static inline float row_dot(const float *a, const float *b, int64_t count)
{
    Vector lanes[SUM_VECTORS] = {0};
    int64_t j = 0;
    for (; j + SUM_LANES <= count; j += SUM_LANES) {
        UNROLLED
        for (int64_t i = 0; i < SUM_VECTORS; i++)
            lanes[i] = vector_fma(vector_load(a + j + i * LANES), vector_load(b + j + i * LANES), lanes[i]);
    }
    return j == count ? lane_sum_total(lanes_spill(lanes)) : lane_dot_finish(lanes_spill(lanes), a, b, j, count);
}

static inline float row_sum(const float *x, int64_t count)
{
    Vector lanes[SUM_VECTORS] = {0};
    for (int64_t j = 0; j < count; j += SUM_LANES) {
        UNROLLED
        for (int64_t i = 0; i < SUM_VECTORS; i++)
            lanes[i] += vector_load_some(x + j + i * LANES, count - j - i * LANES);
    }
    return lane_sum_total(lanes_spill(lanes));
}

/* Returns the largest of scale * x[j]. */
static inline float row_scaled_max(const float *x, int64_t count, float scale)
{
    Vector best = vector_broadcast(-INFINITY);
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES)
        best = vector_max(best, vector_load(x + j) * scale);
    if (j < count) {
        Vector last = vector_load_some(x + j, count - j) * scale;
        best = vector_max(best, vector_select(lanes_below(count - j), last, best));
    }
    float largest = best[0];
    UNROLLED
    for (int i = 1; i < LANES; i++)
        largest = larger_of(largest, best[i]);
    return largest + 0.0f;
}

/* Replaces x[j] with exp(scale * x[j] - maximum), and returns their sum. */
static inline float row_exponentiate(float *x, int64_t count, float scale, float maximum)
{
    Vector lanes[SUM_VECTORS] = {0};
    for (int64_t j = 0; j < count; j += SUM_LANES) {
        UNROLLED
        for (int64_t i = 0; i < SUM_VECTORS; i++) {
            int64_t left = count - j - i * LANES;
            if (left <= 0)
                break;
            Vector value = vector_exp(vector_load_some(x + j + i * LANES, left) * scale - maximum);
            vector_store_some(x + j + i * LANES, value, left);
            lanes[i] += left >= LANES ? value : vector_select(lanes_below(left), value, (Vector){0});
        }
    }
    return lane_sum_total(lanes_spill(lanes));
}

/* Doubles from 256 to 512 lie GRADIENT_RESOLUTION apart. Adding 384 to a chain below 128 therefore rounds it to that
 * step and leaves the integer in the low bits, which AVX2 has no instruction for. */
#define CHAIN_ROUNDER 384.0
#define CHAIN_ROUNDER_LIMIT 128.0f

/* Returns whether all of `count` chains, a whole number of vectors, are small enough for accumulator_add_fast. */
static ALWAYS_INLINE bool accumulator_fits_fast_path(const GradientAccumulator *accumulator, const float *chains,
                                                     int64_t count)
{
    /* Magnitudes order as their bits do, with NaN above all others. */
    Mask largest = {0};
    UNROLLED
    for (int64_t i = 0; i < count; i += LANES) {
        Mask magnitude = (Mask)vector_load(chains + i) & INT32_MAX;
        for (int lane = 0; lane < LANES; lane++)
            largest[lane] = magnitude[lane] > largest[lane] ? magnitude[lane] : largest[lane];
    }
    float limit = accumulator->limit < CHAIN_ROUNDER_LIMIT ? accumulator->limit : CHAIN_ROUNDER_LIMIT;
    return !mask_any(largest >= (int32_t)float_bits(limit));
}

/* Does accumulator_add for one vector of chains. */
static ALWAYS_INLINE void accumulator_add_fast(int64_t *sums, const float *chains)
{
    Doubles rounder = CHAIN_ROUNDER - (Doubles){0};
    UNROLLED
    for (int64_t i = 0; i < LANES; i += LANES / 2)
        *(UnalignedLongs *)(sums + i) += (Longs)(doubles_load(chains + i) + rounder) - (Longs)rounder;
}

/* Does accumulator_add for up to a vector of neighbouring chains. No other thread may be adding to their sums. */
static inline void accumulator_add_some(const GradientAccumulator *accumulator, int64_t offset, const float *chains,
                                        int64_t count)
{
    if (count >= LANES && accumulator_fits_fast_path(accumulator, chains, LANES)) {
        accumulator_add_fast((int64_t *)accumulator->sums.data + offset, chains);
        return;
    }
    int64_t overflow = 0;
    GradientAccumulator own = {.sums = accumulator->sums, .limit = accumulator->limit, .overflow = &overflow};
    for (int i = 0; i < LANES && i < count; i++)
        accumulator_add(&own, offset + i, chains[i]);
    if (overflow) {
#pragma omp critical(accumulator_overflow)
        *accumulator->overflow = max_i64(*accumulator->overflow, overflow);
    }
}
