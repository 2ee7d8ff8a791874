/* Sums along rows and into integer gradients, in the order that the reference sets. */
#pragma once

#include "kernels/cpu/vector.h"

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

/* The largest of scale * x[j]. */
static inline float row_largest(const float *x, int64_t count, float scale)
{
    Vector best = vector_of(-INFINITY);
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES)
        best = vector_larger(best, vector_load(x + j) * scale);
    if (j < count) {
        Vector last = vector_load_some(x + j, count - j) * scale;
        best = vector_larger(best, vector_select(lanes_below(count - j), last, best));
    }
    float largest = best[0];
    UNROLLED
    for (int i = 1; i < LANES; i++)
        largest = larger_of(largest, best[i]);
    return largest + 0.0f;
}

/* Replaces x[j] with exp(scale * x[j] - maximum), and gives their sum. */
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
#define CHAIN_ROUNDER_REACH 128.0f

/* Whether all of `count` chains, a whole number of vectors, are small enough for sink_add_quickly. */
static ALWAYS_INLINE bool sink_takes_quickly(const GradientAccumulator *sink, const float *chains, int64_t count)
{
    /* Magnitudes order as their bits do, with NaN above all others. */
    Mask largest = {0};
    UNROLLED
    for (int64_t i = 0; i < count; i += LANES) {
        Mask magnitude = (Mask)vector_load(chains + i) & INT32_MAX;
        for (int lane = 0; lane < LANES; lane++)
            largest[lane] = magnitude[lane] > largest[lane] ? magnitude[lane] : largest[lane];
    }
    return !mask_any(largest >=
                     (int32_t)float_bits(sink->limit < CHAIN_ROUNDER_REACH ? sink->limit : CHAIN_ROUNDER_REACH));
}

/* sink_add for one vector of chains. */
static ALWAYS_INLINE void sink_add_quickly(int64_t *sums, const float *chains)
{
    Doubles rounder = CHAIN_ROUNDER - (Doubles){0};
    UNROLLED
    for (int64_t i = 0; i < LANES; i += LANES / 2)
        *(UnalignedLongs *)(sums + i) += (Longs)(doubles_load(chains + i) + rounder) - (Longs)rounder;
}

/* sink_add for up to a vector of neighbouring chains, which no other thread may be adding to. */
static inline void sink_add_some(const GradientAccumulator *sink, int64_t offset, const float *chains, int64_t count)
{
    if (count >= LANES && sink_takes_quickly(sink, chains, LANES)) {
        sink_add_quickly((int64_t *)sink->sums.data + offset, chains);
        return;
    }
    int64_t fault = 0;
    GradientAccumulator own = {.sums = sink->sums, .limit = sink->limit, .overflow = &fault};
    for (int i = 0; i < LANES && i < count; i++)
        sink_add(&own, offset + i, chains[i]);
    if (fault) {
#pragma omp critical(sink_fault)
        *sink->overflow = max_i64(*sink->overflow, fault);
    }
}
