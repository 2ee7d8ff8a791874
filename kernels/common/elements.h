/* Element access, and the scalar rules of exact numerics that the kernels of all backends share. */
#pragma once

#include "core/math/random.h"
#include "kernels/backend.h"

static inline float *float_row(Tensor tensor, int64_t row)
{
    return (float *)tensor.data + row * tensor.stride;
}

static inline int64_t *integer_row(Tensor tensor, int64_t row)
{
    return (int64_t *)tensor.data + row * tensor.stride;
}

/* Returns a weight of any type, from rows or from panels, as a matmul uses it. FP8 includes its scale. An int8
 * weight does not, since its row's scale multiplies the finished sum. */
static inline float weight_at(Tensor weights, int64_t row, int64_t column)
{
    int64_t at = weights.in_panels ? panel_offset(weights, row, column) : row * weights.stride + column;
    if (weights.dtype == DTYPE_F32)
        return ((const float *)weights.data)[at];
    if (weights.dtype == DTYPE_I8)
        return ((const int8_t *)weights.data)[at];
    if (weights.dtype == DTYPE_FP8)
        return fp8_to_float(((const uint8_t *)weights.data)[at]) * *panel_scale(weights, row, column);
    uint16_t bits = ((const uint16_t *)weights.data)[at];
    return weights.dtype == DTYPE_BF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

/* Returns the dequantized value of a weight. */
static inline float weight_value(Tensor weights, int64_t row, int64_t column)
{
    float value = weight_at(weights, row, column);
    return weights.dtype == DTYPE_I8 ? value * *panel_scale(weights, row, column) : value;
}

/* Reads a [rows, 1] tensor of int32. */
HOST_DEVICE int64_t index_at(Tensor indices, int64_t row)
{
    return ((const int32_t *)indices.data)[row];
}

/* Returns the count that the device has left in `row_count`, or without one all rows. */
HOST_DEVICE int64_t rows_in_use(Tensor tensor, Tensor row_count)
{
    return row_count.data ? index_at(row_count, 0) : tensor.rows;
}

HOST_DEVICE int64_t wrapping_add(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

/* Returns the maximum. A NaN candidate never wins. */
HOST_DEVICE float larger_of(float best, float candidate)
{
    return candidate > best ? candidate : best;
}

/* A sum along a row has a fixed order: element i goes to lane i % 32, and the lanes then add in a binary tree. */
enum { SUM_LANES = 32 };

typedef struct {
    float lanes[SUM_LANES];
} LaneSum;

static inline float lane_sum_total(LaneSum sum)
{
    UNROLL_WHOLLY
    for (int half = SUM_LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            sum.lanes[i] += sum.lanes[i + half];
    return sum.lanes[0];
}

/* Adds the products a[i] * b[i] for i from `first` to `count` to their lanes, and returns the total. */
static inline float lane_dot_finish(LaneSum sum, const float *a, const float *b, int64_t first, int64_t count)
{
    for (int64_t i = first; i < count; i++)
        sum.lanes[i % SUM_LANES] = fmaf(a[i], b[i], sum.lanes[i % SUM_LANES]);
    return lane_sum_total(sum);
}

static inline float lane_dot(const float *a, const float *b, int64_t count)
{
    return lane_dot_finish((LaneSum){{0}}, a, b, 0, count);
}

/* Returns the mean along a row of a norm, which is sum / width. If the row is partitioned among ranks, it is that of
 * the whole row instead, whose sum is first multiplied by `partitioned_factor`. */
HOST_DEVICE float row_mean(const PartitionedRows *partitioned, int64_t row, float sum, int64_t width,
                           float partitioned_factor)
{
    if (!partitioned->sums.data)
        return sum / (float)width;
    return ((const float *)partitioned->sums.data)[row] * partitioned_factor / (float)partitioned->width;
}

/* Rounds a chain to fixed point and adds it to the element at `offset`, or reports an overflow. */
static inline void accumulator_add(const GradientAccumulator *accumulator, int64_t offset, float chain)
{
    int64_t *sums = (int64_t *)accumulator->sums.data;
    if (fabsf(chain) < accumulator->limit)
        sums[offset] = wrapping_add(sums[offset], llrint((double)chain / GRADIENT_RESOLUTION));
    else
        *accumulator->overflow = max_i64(*accumulator->overflow, offset + 1);
}

/* Returns whether `row` is the first of its gradient block to hold its id. */
static inline bool id_is_first_in_block(Tensor ids, Range block, int64_t row)
{
    for (int64_t earlier = block.first; earlier < row; earlier++)
        if (index_at(ids, earlier) == index_at(ids, row))
            return false;
    return true;
}

/* Returns the factor on one token's cross-entropy. */
HOST_DEVICE float token_loss_scale(const CrossEntropyArgs *args, int64_t row)
{
    return args->weights.data ? ((const float *)args->weights.data)[row * args->weights.stride] : args->scale;
}

/* Returns the second column of SoftmaxSumsArgs.totals. */
static inline float target_logit_shifted(const SoftmaxSumsArgs *args, int64_t row)
{
    Range ids = leaves_range(args->vocab_axis.leaves, args->vocab_axis.extents[0]);
    int64_t target = index_at(args->targets, row);
    if (!range_contains(ids, target))
        return -0.0f;
    return float_row(args->logits, row)[target - ids.first] - *float_row(args->maxima, row);
}

/* This is MurmurHash3's finaliser, for one word or a vector of them. The fingerprint and dropout hash 32-bit words,
 * since every vector unit can multiply those. */
#define MURMUR_FMIX32(word)                                                                        \
    ((word) ^= (word) >> 16, (word) *= 0x85ebca6bu, (word) ^= (word) >> 13, (word) *= 0xc2b2ae35u, \
     (word) ^= (word) >> 16)
#define COLUMN_MULTIPLIER 0x9e3779b1u
