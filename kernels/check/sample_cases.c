#include <float.h>

#include "kernels/check/cases.h"

/* Beyond what a GPU's block can list, and enough for its most threads. */
enum { LARGE_VOCABULARY = 9000 };

/* Mostly 0, which turns a setting off. */
static double setting_draw(Bench *bench, double least, double most)
{
    return chance(bench, 2) ? 0.0 : rng_uniform(&bench->rng, least, most);
}

static SampleSettings settings_draw(Bench *bench, int64_t vocabulary, int64_t masks)
{
    static const double temperatures[] = {0.0, 1.0, 0.7, 0.3, 1.9, 40.0, 1e6, 1e-4, 1e-42, DBL_TRUE_MIN};
    Rng *rng = &bench->rng;
    SampleSettings settings = {.temperature = temperatures[rng_integer(rng, 0, chance(bench, 2) ? 4 : 9)]};
    settings.repetition_penalty = 1.0 + setting_draw(bench, -0.9, 2.0);
    settings.frequency_penalty = setting_draw(bench, -2.0, 2.0);
    settings.presence_penalty = setting_draw(bench, -2.0, 2.0);
    settings.min_p = chance(bench, 2) ? 0.0 : setting_draw(bench, 0.0, 0.3);
    settings.top_k = (int64_t)setting_draw(bench, 1.0, chance(bench, 2) ? 50.0 : 1.1 * (double)vocabulary);
    settings.top_p = setting_draw(bench, 0.0, 1.0);
    settings.uniform = rng_uniform(rng, 0.0, 1.0);
    settings.mask_row = chance(bench, 3) ? (int32_t)rng_integer(rng, 0, masks - 1) : NO_MASK;
    settings.forced_token = chance(bench, 6) ? (int32_t)rng_integer(rng, 0, vocabulary - 1) : NO_TOKEN;
    settings.wants_logprobs = chance(bench, 2);
    if (settings.wants_logprobs)
        settings.top_logprobs = (int32_t)setting_draw(bench, 1.0, (double)min_i64(vocabulary, MAX_TOP_LOGPROBS) + 1);
    return settings;
}

/* Some rows are steep and some flat, some are full of ties, and a hostile bench breaks a few. */
static void logits_draw(Bench *bench, float *logits, int64_t vocabulary)
{
    static const double spreads[] = {3.0, 8.0, 60.0, 1e-3};
    static const float oddities[] = {-0.0f, 0.0f, 1e-41f, -INFINITY, -FLT_MAX, FLT_MAX, INFINITY, NAN};
    Rng *rng = &bench->rng;
    double spread = spreads[rng_integer(rng, 0, COUNT_OF(spreads) - 1)];
    bool ties = chance(bench, 3);
    for (int64_t id = 0; id < vocabulary; id++) {
        double logit = rng_uniform(rng, -spread, spread);
        logits[id] = (float)(ties ? rint(logit) : logit);
    }
    for (int i = 0; bench->special_values && i < 2; i++) {
        float oddity = oddities[rng_integer(rng, 0, COUNT_OF(oddities) - 1)];
        logits[rng_integer(rng, 0, vocabulary - 1)] = oddity;
    }
}

/* The first allows nothing, the second a quarter of the tokens, and the third half. */
static Tensor masks_draw(Bench *bench, int64_t vocabulary)
{
    Tensor shape = tensor_shape(DTYPE_I32, 3, ceil_div(vocabulary, MASK_WORD_BITS));
    uint32_t *words = POOL_NEW(bench->pool, uint32_t, tensor_numel(shape));
    for (int64_t i = shape.columns; i < tensor_numel(shape); i++) {
        words[i] = (uint32_t)rng_integer(&bench->rng, 0, UINT32_MAX);
        words[i] &= i < 2 * shape.columns ? (uint32_t)rng_integer(&bench->rng, 0, UINT32_MAX) : UINT32_MAX;
    }
    return bench_given(bench, shape, words);
}

static void adjustments_draw(Bench *bench, LogitAdjustment *adjustments, int64_t count, int64_t vocabulary)
{
    uint64_t key = (uint64_t)rng_integer(&bench->rng, 0, INT32_MAX);
    for (int64_t i = 0; i < count; i++) {
        adjustments[i].id = (int32_t)random_permute(key, (uint64_t)vocabulary, (uint64_t)i);
        adjustments[i].bias = (float)setting_draw(bench, -5.0, 5.0);
        adjustments[i].count = (int32_t)rng_integer(&bench->rng, NOT_SEEN, 3);
    }
}

void sample_case(Bench *bench)
{
    bool large = bench->config.seed % 7 == 2;
    int64_t vocabulary = large ? LARGE_VOCABULARY - bench_width(bench, 100) : bench_width(bench, 700);
    int64_t rows = bench->config.brief ? (large ? 2 : 6) : large ? 6 : 16;
    int64_t most_adjustments = min_i64(vocabulary, 80);
    SampleArgs args = {.masks = masks_draw(bench, vocabulary)};
    args.leaves = rng_integer(&bench->rng, 1, 11);

    float *logits = POOL_NEW(bench->pool, float, rows *vocabulary);
    SampleSettings *settings = POOL_NEW(bench->pool, SampleSettings, rows);
    LogitAdjustment *adjustments = POOL_NEW(bench->pool, LogitAdjustment, rows * most_adjustments);
    for (int64_t row = 0; row < rows; row++) {
        logits_draw(bench, logits + row * vocabulary, vocabulary);
        settings[row] = settings_draw(bench, vocabulary, args.masks.rows);
        settings[row].first_adjustment = (int32_t)(row * most_adjustments);
        settings[row].adjustment_count = (int32_t)setting_draw(bench, 1.0, (double)most_adjustments);
        adjustments_draw(bench, adjustments + row * most_adjustments, settings[row].adjustment_count, vocabulary);
    }
    Tensor shape = tensor_shape(DTYPE_F32, rows, vocabulary);
    shape.stride += chance(bench, 2) ? 0 : 8;
    args.logits = bench_given(bench, shape, logits);
    args.settings = bench_given(bench, tensor_shape(DTYPE_I64, rows, SAMPLE_SETTINGS_INT64S), settings);
    args.adjustments =
        bench_given(bench, tensor_shape(DTYPE_I32, rows * most_adjustments, LOGIT_ADJUSTMENT_WORDS), adjustments);
    TokenLogprob *blank = POOL_NEW(bench->pool, TokenLogprob, rows * MAX_TOP_LOGPROBS);
    args.tokens = bench_given(bench, tensor_shape(DTYPE_I32, rows, TOKEN_LOGPROB_WORDS), blank);
    args.top_logprobs =
        bench_given(bench, tensor_shape(DTYPE_I32, rows, (int64_t)MAX_TOP_LOGPROBS * TOKEN_LOGPROB_WORDS), blank);
    kernel_sample(bench->backend, &args);
}
