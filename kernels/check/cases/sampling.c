/* The case for sampling. */
#include <float.h>

#include "kernels/check/cases/cases.h"

/* This is more than a GPU's thread block can list, and enough for its largest number of threads. */
enum { LARGE_VOCABULARY = 9000 };

/* Half of the draws are 0, which turns a setting off. */
static double setting_draw(KernelFixture *fixture, double min, double max)
{
    return one_in(fixture, 2) ? 0.0 : rng_uniform(&fixture->rng, min, max);
}

static SampleSettings settings_draw(KernelFixture *fixture, int64_t vocab_size, int64_t masks)
{
    static const double temperatures[] = {0.0, 1.0, 0.7, 0.3, 1.9, 40.0, 1e6, 1e-4, 1e-42, DBL_TRUE_MIN};
    Rng *rng = &fixture->rng;
    SampleSettings settings = {.temperature = temperatures[rng_integer(rng, 0, one_in(fixture, 2) ? 4 : 9)]};
    settings.repetition_penalty = 1.0 + setting_draw(fixture, -0.9, 2.0);
    settings.frequency_penalty = setting_draw(fixture, -2.0, 2.0);
    settings.presence_penalty = setting_draw(fixture, -2.0, 2.0);
    settings.min_p = one_in(fixture, 2) ? 0.0 : setting_draw(fixture, 0.0, 0.3);
    settings.top_k = (int64_t)setting_draw(fixture, 1.0, one_in(fixture, 2) ? 50.0 : 1.1 * (double)vocab_size);
    settings.top_p = setting_draw(fixture, 0.0, 1.0);
    settings.uniform = rng_uniform(rng, 0.0, 1.0);
    settings.mask_row = one_in(fixture, 3) ? (int32_t)rng_integer(rng, 0, masks - 1) : NO_MASK;
    settings.forced_token = one_in(fixture, 6) ? (int32_t)rng_integer(rng, 0, vocab_size - 1) : NO_TOKEN;
    settings.wants_logprobs = one_in(fixture, 2);
    if (settings.wants_logprobs)
        settings.top_logprobs = (int32_t)setting_draw(fixture, 1.0, (double)min_i64(vocab_size, MAX_TOP_LOGPROBS) + 1);
    return settings;
}

/* Some rows are steep and some flat, and some are full of ties. A fixture with special values breaks a few. */
static void logits_draw(KernelFixture *fixture, float *logits, int64_t vocab_size)
{
    static const double spreads[] = {3.0, 8.0, 60.0, 1e-3};
    static const float specials[] = {-0.0f, 0.0f, 1e-41f, -INFINITY, -FLT_MAX, FLT_MAX, INFINITY, NAN};
    Rng *rng = &fixture->rng;
    double spread = spreads[rng_integer(rng, 0, COUNT_OF(spreads) - 1)];
    bool ties = one_in(fixture, 3);
    for (int64_t id = 0; id < vocab_size; id++) {
        double logit = rng_uniform(rng, -spread, spread);
        logits[id] = (float)(ties ? rint(logit) : logit);
    }
    for (int i = 0; fixture->special_values && i < 2; i++) {
        float special = specials[rng_integer(rng, 0, COUNT_OF(specials) - 1)];
        logits[rng_integer(rng, 0, vocab_size - 1)] = special;
    }
}

/* The first mask allows nothing, the second a quarter of the tokens, and the third half. */
static Tensor masks_draw(KernelFixture *fixture, int64_t vocab_size)
{
    Tensor shape = tensor_shape(DTYPE_I32, 3, ceil_div(vocab_size, MASK_WORD_BITS));
    uint32_t *words = POOL_NEW(fixture->pool, uint32_t, tensor_numel(shape));
    for (int64_t i = shape.columns; i < tensor_numel(shape); i++) {
        words[i] = (uint32_t)rng_integer(&fixture->rng, 0, UINT32_MAX);
        words[i] &= i < 2 * shape.columns ? (uint32_t)rng_integer(&fixture->rng, 0, UINT32_MAX) : UINT32_MAX;
    }
    return fixture_upload(fixture, shape, words);
}

static void adjustments_draw(KernelFixture *fixture, LogitAdjustment *adjustments, int64_t count, int64_t vocab_size)
{
    uint64_t key = (uint64_t)rng_integer(&fixture->rng, 0, INT32_MAX);
    for (int64_t i = 0; i < count; i++) {
        adjustments[i].id = (int32_t)random_permute(key, (uint64_t)vocab_size, (uint64_t)i);
        adjustments[i].bias = (float)setting_draw(fixture, -5.0, 5.0);
        adjustments[i].count = (int32_t)rng_integer(&fixture->rng, NOT_SEEN, 3);
    }
}

void sample_case(KernelFixture *fixture)
{
    bool large = fixture->config.seed % 7 == 2;
    int64_t vocab_size = large ? LARGE_VOCABULARY - fixture_width(fixture, 100) : fixture_width(fixture, 700);
    int64_t rows = large ? 6 : 16;
    if (fixture->config.brief)
        rows = large ? 2 : 6;
    int64_t max_adjustments = min_i64(vocab_size, 80);
    SampleArgs args = {.masks = masks_draw(fixture, vocab_size)};
    args.leaves = rng_integer(&fixture->rng, 1, 11);

    float *logits = POOL_NEW(fixture->pool, float, rows *vocab_size);
    SampleSettings *settings = POOL_NEW(fixture->pool, SampleSettings, rows);
    LogitAdjustment *adjustments = POOL_NEW(fixture->pool, LogitAdjustment, rows * max_adjustments);
    for (int64_t row = 0; row < rows; row++) {
        logits_draw(fixture, logits + row * vocab_size, vocab_size);
        settings[row] = settings_draw(fixture, vocab_size, args.masks.rows);
        settings[row].first_adjustment = (int32_t)(row * max_adjustments);
        settings[row].adjustment_count = (int32_t)setting_draw(fixture, 1.0, (double)max_adjustments);
        adjustments_draw(fixture, adjustments + row * max_adjustments, settings[row].adjustment_count, vocab_size);
    }
    Tensor shape = tensor_shape(DTYPE_F32, rows, vocab_size);
    shape.stride += one_in(fixture, 2) ? 0 : 8;
    args.logits = fixture_upload(fixture, shape, logits);
    args.settings = fixture_upload(fixture, tensor_shape(DTYPE_I64, rows, SAMPLE_SETTINGS_INT64S), settings);
    args.adjustments =
        fixture_upload(fixture, tensor_shape(DTYPE_I32, rows * max_adjustments, LOGIT_ADJUSTMENT_WORDS), adjustments);
    TokenLogprob *blank = POOL_NEW(fixture->pool, TokenLogprob, rows * MAX_TOP_LOGPROBS);
    args.tokens = fixture_upload(fixture, tensor_shape(DTYPE_I32, rows, TOKEN_LOGPROB_WORDS), blank);
    args.top_logprobs =
        fixture_upload(fixture, tensor_shape(DTYPE_I32, rows, (int64_t)MAX_TOP_LOGPROBS * TOKEN_LOGPROB_WORDS), blank);
    kernel_sample(fixture->backend, &args);
}
