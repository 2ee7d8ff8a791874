/* The scalar rules of sampling, which all back ends share. A token's *mass* is its weight in the softmax as an integer,
 * so sums of masses do not depend on their order. Its *rank* is a key that sorts the likeliest first, so top-k and
 * top-p each come down to one rank, the *cut*, beyond which tokens are dropped. */
#pragma once

#include <float.h>

#include "kernels/common/elements.h"

enum { RANK_ID_BITS = 24 }; /* no family has a larger vocabulary */
#define LAST_RANK (((int64_t)1 << (32 + RANK_ID_BITS)) - 1)

/* Its exponential has no mass, whatever the vocabulary. */
#define MIN_EXPONENT (-40.0f)

/* One row of the kernel's arguments. */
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

HOST_DEVICE TokenLogprob *scored_row(Tensor scored, int64_t row)
{
    return (TokenLogprob *)((int32_t *)scored.data + row * scored.stride);
}

HOST_DEVICE TokenLogprob token_unscored(int32_t id)
{
    return (TokenLogprob){id, float_from_bits(CANONICAL_NAN_BITS)};
}

/* As the loss's kernels cut it on one rank. */
static inline PartitionedAxis sample_vocabulary(const SampleArgs *args)
{
    ASSERT(args->logits.columns <= 1 << RANK_ID_BITS);
    return (PartitionedAxis){
        .leaves = {args->leaves, {0, args->leaves}}, .parts = 1, .extents = {args->logits.columns}};
}

HOST_DEVICE bool mask_word_allows(uint32_t word, int32_t id)
{
    return word >> (uint32_t)id % MASK_WORD_BITS & 1u;
}

/* A logit that is not finite stays as it is, and a finite one stays finite. */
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

/* For the host's kernels. */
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

/* Zeros of both signs are equal. */
HOST_DEVICE int64_t token_rank(float logit, int32_t id)
{
    return (int64_t)bits_descending(float_bits(logit + 0.0f)) << RANK_ID_BITS | id;
}

HOST_DEVICE int32_t rank_id(int64_t rank)
{
    return (int32_t)(rank & ((1 << RANK_ID_BITS) - 1));
}

HOST_DEVICE float rank_logit(int64_t rank)
{
    return float_from_bits(bits_descending((uint32_t)(rank >> RANK_ID_BITS)));
}

/* Tokens of -inf have no mass, so a draw may start from this cut. */
HOST_DEVICE int64_t last_finite_rank(void)
{
    return token_rank(-FLT_MAX, (1 << RANK_ID_BITS) - 1);
}

/* What turns a logit into a mass. To spare every token a division in doubles, the inverse of the temperature is
 * gain * (high + low), which is good to 46 bits. */
typedef struct {
    float largest;
    float gain, high, low;
    float least_weight; /* by min-p */
    float full_mass;    /* of the likeliest token: a power of two, as large as a whole row's sum allows */
} Tempering;

HOST_DEVICE Tempering tempering_of(SampleRow row, float largest)
{
    double temperature = row.settings->temperature;
    double min_p = fmin(row.settings->min_p, 1.0);
    float gain = temperature < 0x1p-100 ? 0x1p100f : 1.0f;
    double inverse = fmin(1.0 / (temperature * gain), 0x1p100);
    /* With neither part negative, no overflow can meet one of the other sign. */
    float high = (float)inverse;
    high = high > inverse ? float_from_bits(float_bits(high) - 1) : high;
    float least = (float)min_p;
    least = least < min_p ? float_from_bits(float_bits(least) + 1) : least;
    float full_mass = 0x1p50f;
    for (int32_t room = 1 << 12; room < row.vocab_size; room *= 2)
        full_mass *= 0.5f;
    return (Tempering){
        .largest = largest,
        .gain = gain,
        .high = high,
        .low = (float)(inverse - high),
        .least_weight = least,
        .full_mass = full_mass,
    };
}

HOST_DEVICE int64_t logit_mass(Tempering tempering, float logit)
{
    float below = (logit - tempering.largest) * tempering.gain;
    /* A logit of -inf may make it NaN, which loses. */
    float weight = portable_expf(larger_of(MIN_EXPONENT, fmaf(below, tempering.high, below * tempering.low)));
    return weight < tempering.least_weight ? 0 : llrintf(weight * tempering.full_mass);
}

HOST_DEVICE bool row_has_top_k(SampleRow row)
{
    return row.settings->top_k > 0 && row.settings->top_k < row.vocab_size;
}

HOST_DEVICE bool row_has_top_p(SampleRow row)
{
    return row.settings->top_p > 0.0 && row.settings->top_p < 1.0;
}

/* Top-p keeps the fewest tokens whose masses reach this. */
HOST_DEVICE int64_t top_p_goal(SampleRow row, int64_t total)
{
    return min_i64(total, (int64_t)ceil(row.settings->top_p * (double)total));
}

/* The token drawn is the one at which the masses, in the order of the ids, reach this. */
HOST_DEVICE int64_t draw_goal(SampleRow row, int64_t total)
{
    return min_i64(total, (int64_t)(row.settings->uniform * (double)total) + 1);
}

/* The fast kernels find a cut by a radix select. Its first digit is a token's band, by its distance below the largest
 * logit, which spreads real logits far better than their leading bits would. The later ones are those of its rank. */
enum { SELECT_BUCKETS = 2048 };
#define BANDS_PER_LOGIT 64.0f

HOST_DEVICE int logit_band(float logit, float largest)
{
    float depth = (largest - logit) * BANDS_PER_LOGIT;
    return (int)(depth < SELECT_BUCKETS - 1 ? depth : SELECT_BUCKETS - 1);
}

/* The keys from `first` to `last`, in buckets of 2^shift. */
typedef struct {
    int64_t first, last;
    int shift;
} KeySpan;

HOST_DEVICE KeySpan key_span(int64_t first, int64_t last, int buckets)
{
    int shift = 0;
    while ((last - first) >> shift >= buckets)
        shift++;
    return (KeySpan){first, last, shift};
}

/* -1 for a key outside it. */
HOST_DEVICE int key_bucket(KeySpan span, int64_t key)
{
    return key >= span.first && key <= span.last ? (int)((key - span.first) >> span.shift) : -1;
}

HOST_DEVICE KeySpan key_span_narrow(KeySpan span, int bucket, int buckets)
{
    int64_t first = span.first + ((int64_t)bucket << span.shift);
    return key_span(first, min_i64(span.last, first + ((int64_t)1 << span.shift) - 1), buckets);
}
