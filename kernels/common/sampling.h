/* The scalar rules of sampling, which all backends share. A token's *mass* is its softmax weight as an integer, so
 * sums of masses do not depend on their order. Its *sort key* orders the likeliest token first. Top-k and top-p then
 * each come down to one sort key, the *cutoff*, beyond which tokens are dropped. */
#pragma once

#include <float.h>

#include "kernels/common/elements.h"

enum { SORT_KEY_ID_BITS = 24 }; /* no family has a larger vocabulary */
#define LAST_SORT_KEY (((int64_t)1 << (32 + SORT_KEY_ID_BITS)) - 1)

/* The exponential of this has no mass, whatever the vocabulary. */
#define MIN_EXPONENT (-40.0f)

/* This is one row of the kernel's arguments. */
typedef struct {
    const SampleSettings *settings;
    float *logits;
    int32_t vocab_size;
    const uint32_t *mask; /* or NULL */
    LogitAdjustment *adjustments;
} SampleRow;

HOST_DEVICE SampleRow sample_row_at(const SampleArgs *args, int64_t row)
{
    const SampleSettings *settings = (const SampleSettings *)args->settings.data + row;
    const uint32_t *masks = (const uint32_t *)args->masks.data;
    return (SampleRow){
        .settings = settings,
        .logits = (float *)args->logits.data + row * args->logits.stride,
        .vocab_size = (int32_t)args->logits.columns,
        .mask = settings->mask_row == NO_MASK ? NULL : masks + settings->mask_row * args->masks.stride,
        .adjustments = (LogitAdjustment *)args->adjustments.data + settings->first_adjustment,
    };
}

HOST_DEVICE TokenLogprob *token_logprob_row(Tensor scored, int64_t row)
{
    return (TokenLogprob *)((int32_t *)scored.data + row * scored.stride);
}

HOST_DEVICE TokenLogprob token_without_logprob(int32_t id)
{
    return (TokenLogprob){id, float_from_bits(CANONICAL_NAN_BITS)};
}

/* Returns the vocabulary's leaves as the loss kernels have them on one rank. */
static inline PartitionedAxis sample_vocab_axis(const SampleArgs *args)
{
    ASSERT(args->logits.columns <= 1 << SORT_KEY_ID_BITS);
    return (PartitionedAxis){
        .leaves = {args->leaves, {0, args->leaves}}, .parts = 1, .extents = {args->logits.columns}};
}

HOST_DEVICE bool mask_word_allows(uint32_t word, int32_t id)
{
    return word >> (uint32_t)id % MASK_WORD_BITS & 1u;
}

/* Applies the logit bias and the repetition, frequency and presence penalties. A logit that is not finite stays as
 * it is, and a finite one stays finite. */
HOST_DEVICE float logit_adjust(const SampleSettings *settings, LogitAdjustment adjustment)
{
    if (!(fabsf(adjustment.logit) <= FLT_MAX))
        return adjustment.logit;
    double logit = adjustment.logit + adjustment.bias;
    if (adjustment.count != NOT_SEEN) {
        logit = logit > 0.0 ? logit / settings->repetition_penalty : logit * settings->repetition_penalty;
        logit = logit - settings->frequency_penalty * adjustment.count -
                settings->presence_penalty * (adjustment.count > 0);
    }
    return (float)fmax(-(double)FLT_MAX, fmin((double)FLT_MAX, logit));
}

/* The CPU backends adjust a row's logits in place with this, and undo it with row_restore. */
static inline void row_adjust(SampleRow row)
{
    for (int i = 0; i < row.settings->adjustment_count; i++) {
        LogitAdjustment *adjustment = &row.adjustments[i];
        adjustment->logit = row.logits[adjustment->id];
        row.logits[adjustment->id] = logit_adjust(row.settings, *adjustment);
    }
}

static inline void row_restore(SampleRow row)
{
    for (int i = 0; i < row.settings->adjustment_count; i++)
        row.logits[row.adjustments[i].id] = row.adjustments[i].logit;
}

static inline float row_allowed_logit(SampleRow row, int32_t id)
{
    return !row.mask || mask_word_allows(row.mask[id / MASK_WORD_BITS], id) ? row.logits[id] : -INFINITY;
}

/* Reverses the order of the floats that have no sign, and is its own inverse. */
HOST_DEVICE uint32_t bits_descending(uint32_t bits)
{
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

/* A smaller key means a larger logit, or an equal logit and a lower id. Zeros of both signs are equal. */
HOST_DEVICE int64_t token_sort_key(float logit, int32_t id)
{
    return (int64_t)bits_descending(float_bits(logit + 0.0f)) << SORT_KEY_ID_BITS | id;
}

HOST_DEVICE int32_t sort_key_id(int64_t sort_key)
{
    return (int32_t)(sort_key & ((1 << SORT_KEY_ID_BITS) - 1));
}

HOST_DEVICE float sort_key_logit(int64_t sort_key)
{
    return float_from_bits(bits_descending((uint32_t)(sort_key >> SORT_KEY_ID_BITS)));
}

/* Tokens of -inf have no mass, so sampling may start from this cutoff. */
HOST_DEVICE int64_t last_finite_sort_key(void)
{
    return token_sort_key(-FLT_MAX, (1 << SORT_KEY_ID_BITS) - 1);
}

/* These constants turn a logit into a mass. To spare every token a division in doubles, 1 / temperature is kept as
 * gain * (high + low), which is good to 46 bits. */
typedef struct {
    float largest; /* the row's largest logit */
    float gain, high, low;
    float min_weight; /* min-p, rounded up */
    float full_mass;  /* the likeliest token's: a power of two, as large as a whole row's sum allows */
} MassScale;

HOST_DEVICE MassScale mass_scale_create(SampleRow row, float largest)
{
    double temperature = row.settings->temperature;
    double min_p = fmin(row.settings->min_p, 1.0);
    float gain = temperature < 0x1p-100 ? 0x1p100f : 1.0f;
    double inverse = fmin(1.0 / (temperature * gain), 0x1p100);
    /* With neither part negative, no overflow can meet one of the other sign. */
    float high = (float)inverse;
    high = high > inverse ? float_from_bits(float_bits(high) - 1) : high;
    float min_weight = (float)min_p;
    min_weight = min_weight < min_p ? float_from_bits(float_bits(min_weight) + 1) : min_weight;
    float full_mass = 0x1p50f;
    for (int32_t capacity = 1 << 12; capacity < row.vocab_size; capacity *= 2)
        full_mass *= 0.5f;
    return (MassScale){
        .largest = largest,
        .gain = gain,
        .high = high,
        .low = (float)(inverse - high),
        .min_weight = min_weight,
        .full_mass = full_mass,
    };
}

HOST_DEVICE int64_t logit_mass(MassScale mass_scale, float logit)
{
    float below = (logit - mass_scale.largest) * mass_scale.gain;
    /* A logit of -inf may make it NaN, which loses. */
    float weight = portable_expf(larger_of(MIN_EXPONENT, fmaf(below, mass_scale.high, below * mass_scale.low)));
    return weight < mass_scale.min_weight ? 0 : llrintf(weight * mass_scale.full_mass);
}

HOST_DEVICE bool row_has_top_k(SampleRow row)
{
    return row.settings->top_k > 0 && row.settings->top_k < row.vocab_size;
}

HOST_DEVICE bool row_has_top_p(SampleRow row)
{
    return row.settings->top_p > 0.0 && row.settings->top_p < 1.0;
}

/* Top-p (nucleus sampling) keeps the fewest tokens whose masses reach this. */
HOST_DEVICE int64_t top_p_goal(SampleRow row, int64_t total)
{
    return min_i64(total, (int64_t)ceil(row.settings->top_p * (double)total));
}

/* The sampled token is the one at which the masses, summed in the order of the ids, reach this. */
HOST_DEVICE int64_t sample_goal(SampleRow row, int64_t total)
{
    return min_i64(total, (int64_t)(row.settings->uniform * (double)total) + 1);
}

/* The CPU and CUDA kernels find a cutoff by a radix select, without sorting. Its first digit is a token's *band*:
 * its distance below the largest logit, which spreads real logits far better than their leading bits would. The
 * later digits are those of its sort key. */
enum { SELECT_BUCKETS = 2048 };
#define BANDS_PER_LOGIT 64.0f

HOST_DEVICE int logit_band(float logit, float largest)
{
    float distance = (largest - logit) * BANDS_PER_LOGIT;
    return (int)(distance < SELECT_BUCKETS - 1 ? distance : SELECT_BUCKETS - 1);
}

/* This is the keys from `first` to `last`, divided into buckets of 2^shift keys. */
typedef struct {
    int64_t first, last;
    int shift;
} KeyInterval;

HOST_DEVICE KeyInterval key_interval(int64_t first, int64_t last, int buckets)
{
    int shift = 0;
    while ((last - first) >> shift >= buckets)
        shift++;
    return (KeyInterval){first, last, shift};
}

/* Returns -1 for a key outside the interval. */
HOST_DEVICE int key_bucket(KeyInterval interval, int64_t key)
{
    return key >= interval.first && key <= interval.last ? (int)((key - interval.first) >> interval.shift) : -1;
}

/* Returns one bucket as an interval of its own, for the next digit. */
HOST_DEVICE KeyInterval key_interval_refine(KeyInterval interval, int bucket, int buckets)
{
    int64_t first = interval.first + ((int64_t)bucket << interval.shift);
    return key_interval(first, min_i64(interval.last, first + ((int64_t)1 << interval.shift) - 1), buckets);
}
