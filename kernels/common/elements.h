/* Element access and the scalar rules of exact numerics, which all kernels share. */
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

/* As a product takes it: of any type of weights, in rows or in panels. */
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

/* What the element stands for. */
static inline float weight_value(Tensor weights, int64_t row, int64_t column)
{
    float value = weight_at(weights, row, column);
    return weights.dtype == DTYPE_I8 ? value * *panel_scale(weights, row, column) : value;
}

HOST_DEVICE int64_t index_at(Tensor indices, int64_t row)
{
    return ((const int32_t *)indices.data)[row];
}

/* Of a tensor whose rows may be counted on the device. */
HOST_DEVICE int64_t rows_in_use(Tensor tensor, Tensor row_count)
{
    return row_count.data ? index_at(row_count, 0) : tensor.rows;
}

HOST_DEVICE int64_t wrapping_add(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

/* A NaN candidate loses. */
HOST_DEVICE float larger_of(float best, float candidate)
{
    return candidate > best ? candidate : best;
}

/* A sum along a row: element i goes to lane i % 32, and the lanes then add in halves. */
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

/* Adds the products a[i] * b[i] for i from `first` to `count` to their lanes, and gives the total. */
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

/* The mean along a row, from the sum of the `width` columns at hand unless those are only a part of it. The whole
 * row's sum is first scaled. */
HOST_DEVICE float whole_mean(const PartitionedRows *whole, int64_t row, float sum, int64_t width, float whole_factor)
{
    return whole->sums.data ? ((const float *)whole->sums.data)[row] * whole_factor / (float)whole->width
                            : sum / (float)width;
}

static inline void sink_add(const GradientAccumulator *sink, int64_t offset, float chain)
{
    int64_t *sums = (int64_t *)sink->sums.data;
    if (fabsf(chain) < sink->limit)
        sums[offset] = wrapping_add(sums[offset], llrint((double)chain / GRADIENT_RESOLUTION));
    else
        *sink->overflow = max_i64(*sink->overflow, offset + 1);
}

HOST_DEVICE Segment segment_at(const AttentionMetadata *keys, int64_t index)
{
    return ((const Segment *)keys->segments.data)[index];
}

/* The row of K and V that holds a segment's key. */
HOST_DEVICE int64_t key_row(const AttentionMetadata *keys, Segment segment, int64_t key)
{
    int64_t slot = segment.first_key + key;
    if (!keys->block_table.data)
        return slot;
    return index_at(keys->block_table, slot / keys->kv_block_size) * keys->kv_block_size + slot % keys->kv_block_size;
}

/* A segment's row sees the keys from keys_first up to keys_end. Neither falls from one row to the next. */
HOST_DEVICE int64_t keys_end(const AttentionArgs *args, Segment segment, int64_t row)
{
    return args->causal ? segment.keys - segment.rows + row + 1 : segment.keys;
}

HOST_DEVICE int64_t keys_first(const AttentionArgs *args, Segment segment, int64_t row)
{
    return args->sliding_window ? max_i64(0, keys_end(args, segment, row) - args->sliding_window) : 0;
}

/* The other way round: a key is seen by the rows from rows_first up to rows_end. */
HOST_DEVICE int64_t rows_first(const AttentionArgs *args, Segment segment, int64_t key)
{
    return args->causal ? max_i64(0, key - (segment.keys - segment.rows)) : 0;
}

HOST_DEVICE int64_t rows_end(const AttentionArgs *args, Segment segment, int64_t key)
{
    int64_t end = key - (segment.keys - segment.rows) + args->sliding_window;
    return args->sliding_window ? max_i64(0, min_i64(segment.rows, end)) : segment.rows;
}

/* How far a key lies after the place of a segment's row. */
HOST_DEVICE int key_distance(Segment segment, int64_t row, int64_t key)
{
    return (int)key - (segment.keys - segment.rows + (int)row);
}

HOST_DEVICE int bucket_at(const RelativeBias *bias, int distance)
{
    int reach = (int)bias->buckets.rows / 2;
    return (int)index_at(bias->buckets, reach + (distance < -reach ? -reach : distance > reach ? reach : distance));
}

/* Continues each bucket's sum, in ascending order, with `count` values for the distances from `first` on. */
HOST_DEVICE void buckets_add(const RelativeBias *bias, float *sums, const float *values, int first, int count)
{
    for (int i = 0; i < count;) {
        int bucket = bucket_at(bias, first + i);
        float sum = sums[bucket];
        do
            sum += values[i++];
        while (i < count && bucket_at(bias, first + i) == bucket);
        sums[bucket] = sum;
    }
}

/* Whether `row` is the first of its block that holds its id. */
static inline bool id_is_new(Tensor ids, Range block, int64_t row)
{
    for (int64_t earlier = block.first; earlier < row; earlier++)
        if (index_at(ids, earlier) == index_at(ids, row))
            return false;
    return true;
}

/* The second column of softmax totals. */
static inline float target_logit_shifted(const SoftmaxSumsArgs *args, int64_t row)
{
    Range ids = leaves_range(args->vocab_axis.leaves, args->vocab_axis.extents[0]);
    int64_t target = index_at(args->targets, row);
    if (!range_contains(ids, target))
        return -0.0f;
    return float_row(args->logits, row)[target - ids.first] - *float_row(args->maxima, row);
}

/* The fingerprint mixes in 32-bit words, which every vector unit can multiply. This is MurmurHash3's finaliser, for one
 * word or a vector of them. */
#define WORD_MIX(word)                                                                             \
    ((word) ^= (word) >> 16, (word) *= 0x85ebca6bu, (word) ^= (word) >> 13, (word) *= 0xc2b2ae35u, \
     (word) ^= (word) >> 16)
#define COLUMN_SPREAD 0x9e3779b1u

/* Two Feistel rounds over (bits, column) under the row's key: a change to either one always changes the result. */
HOST_DEVICE uint64_t element_fingerprint(uint64_t row_key, int64_t column, float value)
{
    uint32_t low = (uint32_t)column * COLUMN_SPREAD + (uint32_t)row_key;
    uint32_t high = (float_canonical_bits(value) ^ (uint32_t)(row_key >> 32)) + low;
    WORD_MIX(high);
    low ^= high;
    WORD_MIX(low);
    return (uint64_t)high << 32 | low;
}

HOST_DEVICE uint32_t dropout_row_key(const Dropout *dropout, int64_t row, int64_t head)
{
    return (uint32_t)random_bits(dropout->key,
                                 (uint64_t)((dropout->first_row + row) * MAX_HEADS + dropout->first_head + head));
}

/* What an element is multiplied by. */
HOST_DEVICE float dropout_factor(const Dropout *dropout, uint32_t row_key, int64_t column)
{
    uint32_t word = (uint32_t)column * COLUMN_SPREAD + row_key;
    WORD_MIX(word);
    return word < dropout->threshold ? 0.0f : dropout->scale;
}

/* The same for the dropout kernel, which may jitter instead. */
HOST_DEVICE float noise_factor(const DropoutArgs *args, uint32_t row_key, int64_t column)
{
    if (args->dropout.jitter == 0.0f)
        return dropout_factor(&args->dropout, row_key, args->first_column + column);
    uint32_t word = (uint32_t)(args->first_column + column) * COLUMN_SPREAD + row_key;
    WORD_MIX(word);
    return fmaf((float)(int32_t)word, args->dropout.jitter * 0x1p-31f, 1.0f);
}

/* GELU's gate is the normal distribution function. Its tanh form takes sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2))
 * for that, and its sigmoid form sigmoid(GELU_STEEPNESS * x). */
#define GELU_LINEAR 1.59576912f
#define GELU_CUBIC 0.0713548163f
#define GELU_STEEPNESS 1.702f

/* The distribution's tail beyond |x| is its density times t * (a polynomial in t), with t = 1 / (1 + TAIL_SPREAD *
 * |x|), to within 1e-7: formula 26.2.17 of Abramowitz and Stegun. */
#define NORMAL_PEAK 0.398942280f
#define TAIL_SPREAD 0.2316419f
#define TAIL_DEGREE 4
#define TAIL_POLYNOMIAL                                                        \
    {                                                                          \
        0.319381530f, -0.356563782f, 1.781477937f, -1.821255978f, 1.330274429f \
    }

/* An unsigned integer of 192 bits. */
typedef struct {
    unsigned __int128 low;
    uint64_t high;
} WideSum;

HOST_DEVICE void wide_sum_add_square(WideSum *sum, int64_t value)
{
    unsigned __int128 square = (unsigned __int128)((__int128)value * value);
    sum->low += square;
    sum->high += sum->low < square;
}

/* Adds with carry, so that every limb stays below 2^32 however the work was divided. */
HOST_DEVICE void wide_sum_store(WideSum sum, int64_t *limbs)
{
    int64_t carry = 0;
    for (int i = 0; i < SUM_SQUARES_LIMBS; i++) {
        carry += limbs[i] + (i < 4 ? (uint32_t)(sum.low >> (32 * i)) : (uint32_t)(sum.high >> (32 * (i - 4))));
        limbs[i] = carry & UINT32_MAX;
        carry >>= 32;
    }
}

/* Carrying first makes the rounding depend on the total alone, not on how ranks divided it. */
HOST_DEVICE ClipResult verdict_of(const int64_t *limbs, double limit, bool diverged)
{
    int64_t carry = 0;
    double total = 0.0;
    for (int i = 0; i < SUM_SQUARES_LIMBS; i++) {
        carry += limbs[i];
        total += ldexp((double)(carry & UINT32_MAX), 32 * i);
        carry >>= 32;
    }
    double norm = sqrt(total) * GRADIENT_RESOLUTION;
    return (ClipResult){norm, GRADIENT_RESOLUTION * (limit > 0.0 ? fmin(1.0, limit / (norm + 1e-6)) : 1.0), diverged};
}

HOST_DEVICE void adamw_element(const AdamwFactors *factors, float gradient, float *weight, float *first, float *second)
{
    *first = fmaf(gradient - *first, factors->one_minus_beta1, *first);
    *second = fmaf(gradient * factors->one_minus_beta2, gradient, *second * factors->beta2);
    float spread = fmaf(sqrtf(*second), factors->bias_correction2_rsqrt, factors->epsilon);
    *weight = fmaf(*first / spread, -factors->step_size, *weight * factors->weight_decay_factor);
}

/* The host's back ends take an update's fingerprint afterwards, with their kernel for it. */
static inline void adamw_fingerprint(Backend *backend, const AdamwArgs *args,
                                     void (*kernel)(Backend *, const FingerprintArgs *))
{
    const StateFingerprint *place = &args->fingerprint;
    const Tensor tensors[] = {args->weights, args->first_moment, args->second_moment};
    for (int i = 0; place->sum && i < COUNT_OF(tensors); i++) {
        FingerprintArgs one = {place->sum,
                               {.values = tensors[i],
                                .key = place->keys[i],
                                .first_row = place->first_row,
                                .first_column = place->first_column}};
        kernel(backend, &one);
    }
}
