/* The sampler on every backend, against hand-worked cases and a textbook implementation. */
#include "models/inference/sampling/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/math/rng.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

SUITE(sampling);

/* The vocabulary of the hand-worked cases. */
enum { FEW = 5 };

static const TestBackend backends[] = {TEST_REFERENCE, TEST_NATIVE, TEST_DEFERRED, TEST_CUDA_MPI};

/* One row of logits. Unless `allowed` is NULL, it becomes the token bitmask. */
typedef struct {
    SamplerInput input;
    const bool *allowed;
} TestRow;

static SamplerOutput *rows_sample(Backend *backend, int64_t vocab_size, const float *logits, const TestRow *rows,
                                  int64_t count)
{
    Pool pool = {0};
    Arena arena;
    TokenSampler *sampler = NULL;
    Tensor tensor = tensor_shape(DTYPE_F32, count, vocab_size);
    ASSERT_OK(backend_reserve(&pool, backend, round_up(tensor_bytes(tensor), KIB), &arena, test_error()));
    ASSERT_OK(token_sampler_open(&pool, backend, &(Model){.leaves = 2, .vocab_size = vocab_size}, count, &sampler,
                                 test_error()));
    tensor = arena_alloc_tensor(&arena, tensor);
    backend_upload(backend, tensor, logits);
    token_sampler_begin(sampler, tensor);
    for (const TestRow *row = rows; row < rows + count; row++) {
        SamplerInput input = row->input;
        input.has_bitmask = row->allowed != NULL;
        uint32_t *mask = (uint32_t *)token_sampler_next_bitmask(sampler);
        for (int64_t id = 0; row->allowed && id < vocab_size; id++)
            mask[id / 32] |= (uint32_t)row->allowed[id] << id % 32;
        token_sampler_add(sampler, input);
    }
    token_sampler_end(sampler);
    backend_synchronize(backend, STREAM_COMPUTE);
    SamplerOutput *samples = POOL_NEW(test_pool(), SamplerOutput, count);
    for (int64_t i = 0; i < count; i++)
        samples[i] = token_sampler_result(sampler, i);
    pool_free(&pool);
    return samples;
}

/* Samples from FEW logits on every backend, which must all agree. */
static SamplerOutput sample_of(TestRow row, const float *logits)
{
    SamplerOutput first = {0};
    for (int i = 0; i < COUNT_OF(backends); i++) {
        Pool pool = {0};
        SamplerOutput sample = *rows_sample(test_backend_open(&pool, backends[i], 1), FEW, logits, &row, 1);
        if (i == 0)
            first = sample;
        cr_expect_arr_eq(&sample, &first, sizeof sample, "on %s", test_backend_names[backends[i]]);
        pool_free(&pool);
    }
    return first;
}

static int32_t sampled_id(SamplingParams sampling, const float *logits)
{
    return sample_of((TestRow){.input.params = &sampling}, logits).token.id;
}

Test(sampling, a_tie_goes_to_the_lower_id)
{
    const float logits[] = {-100, 3, 3, -100, -INFINITY};
    cr_expect_eq(sampled_id((SamplingParams){0}, logits), 1);
    cr_expect_eq(sampled_id((SamplingParams){.temperature = 9, .top_k = 1}, logits), 1);
    cr_expect_eq(sampled_id((SamplingParams){.temperature = 9, .top_k = 1}, (float[]){-1, -0.0f, 0.0f, -1, -1}), 1);
    SamplerOutput sample =
        sample_of((TestRow){{.token = 2, .logprobs = true, .top_logprobs = MAX_TOP_LOGPROBS}}, logits);
    cr_expect_float_eq(sample.token.logprob, log(0.5), 1e-6);
    cr_expect(sample.top_count == 5 && sample.top[0].id == 1 && sample.top[1].id == 2 && sample.top[2].id == 0);
    cr_expect(sample.top[1].logprob == sample.token.logprob && sample.top[4].logprob == -INFINITY);
}

Test(sampling, broken_logits_give_no_token_whatever_hides_them)
{
    const float broken[][FEW] = {
        {1, 2, NAN, 0, 0}, {1, 2, INFINITY, 0, 0}, {-INFINITY, -INFINITY, -INFINITY, -INFINITY, -INFINITY}};
    SamplingParams penalising = {.repetition_penalty = 2, .temperature = 1};
    for (int i = 0; i < COUNT_OF(broken); i++) {
        const TestRow rows[] = {
            {.input.params = &(SamplingParams){0}},
            {{.params = &penalising, .history = {(int32_t[]){2}, 1}}},
            {.input.params = &(SamplingParams){0}, .allowed = (bool[FEW]){true, true}},
            {{.token = 1, .logprobs = true}},
        };
        for (int row = 0; row < COUNT_OF(rows); row++)
            cr_expect_eq(sample_of(rows[row], broken[i]).token.id, NO_TOKEN, "logits %d, row %d", i, row);
    }
}

Test(sampling, a_token_bitmask_holds_at_any_temperature_and_leaves_the_logprobs_alone)
{
    const float logits[] = {logf(4), logf(2), -INFINITY, logf(1), logf(1)};
    const double temperatures[] = {0, DBL_TRUE_MIN, 1e-30, 1, 1e6, DBL_MAX};
    for (int i = 0; i < COUNT_OF(temperatures); i++) {
        SamplingParams sampling = {.logit_bias = &(LogitBias){.id = 0, .bias = 100},
                                   .logit_bias_count = 1,
                                   .temperature = temperatures[i],
                                   .top_k = 3,
                                   .seed = (uint64_t)i};
        SamplerInput input = {.params = &sampling, .logprobs = true, .top_logprobs = 1};
        SamplerOutput sample = sample_of((TestRow){input, (bool[FEW]){[2] = true, [3] = true}}, logits);
        cr_expect(sample.token.id == 3 && sample.top[0].id == 0, "at %g", temperatures[i]);
        cr_expect_float_eq(sample.token.logprob, log(1.0 / 8), 1e-6);
        cr_expect_float_eq(sample.top[0].logprob, log(4.0 / 8), 1e-6);
        cr_expect_eq(sample_of((TestRow){input, (bool[FEW]){0}}, logits).token.id, NO_TOKEN);
        cr_expect_eq(sample_of((TestRow){input, (bool[FEW]){[2] = true}}, logits).token.id, NO_TOKEN);
    }
}

/* Token 0 is the likeliest, then 1, and so on, and the prompt is the first two tokens of each history. The caller's
 * bitmask and the logits processors both hold, and greedy decoding takes the likeliest token that is left. */
Test(sampling, logits_processors_act_as_in_transformers)
{
#define IDS(...) ((Tokens){(int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__}))})
    const struct {
        LogitsProcessors processors;
        Tokens history;
        int32_t expected;
        bool is_last;
        const bool *allowed;
    } cases[] = {
        {{.suppress_tokens = IDS(0, 1)}, IDS(4, 4, 4), 2},
        {.processors = {.suppress_tokens = IDS(0)},
         .history = IDS(4, 4, 4),
         .expected = 2,
         .allowed = (bool[FEW]){true, false, true}},
        {{.suppress_tokens = IDS(0, 1, 2, 3, 4)}, IDS(4, 4, 4), NO_TOKEN},
        {{.begin_suppress_tokens = IDS(0)}, IDS(4, 4), 1},
        {{.begin_suppress_tokens = IDS(0)}, IDS(4, 4, 4), 0},
        {{.bad_words = (Tokens[]){IDS(3, 4, 0), IDS(3, 1)}, .bad_word_count = 2}, IDS(3, 4), 1},
        {{.bad_words = (Tokens[]){IDS(4, 4, 4, 0)}, .bad_word_count = 1}, IDS(4, 4), 0},
        {{.no_repeat_ngram_size = 1}, IDS(1, 0), 2},
        {{.no_repeat_ngram_size = 2}, IDS(4, 0, 3, 1, 4), 1},
        {{.no_repeat_ngram_size = 2}, IDS(0, 0), 1},
        {{.no_repeat_ngram_size = 3}, IDS(0, 0), 0},
        {{.eos_tokens = IDS(0), .min_length = 3}, IDS(4, 4), 1},
        {{.eos_tokens = IDS(0), .min_length = 3}, IDS(4, 4, 4), 0},
        {{.eos_tokens = IDS(0), .min_new_tokens = 2}, IDS(4, 4, 4), 1},
        {{.eos_tokens = IDS(0), .min_new_tokens = 2}, IDS(4, 4, 4, 4), 0},
        {{.forced_bos = IDS(4), .no_repeat_ngram_size = 1}, IDS(4), 4},
        {{.forced_bos = IDS(4)}, IDS(4, 4), 0},
        {.processors = {.forced_eos = IDS(3), .eos_tokens = IDS(3), .min_length = 9},
         .history = IDS(4, 4),
         .expected = 3,
         .is_last = true},
        {{.forced_eos = IDS(3)}, IDS(4, 4), 0},
        {{.sequence_biases = (SequenceBias[]){{IDS(4, 2), 1.5f}, {IDS(2), 1}, {IDS(3, 1), 9}},
          .sequence_bias_count = 3},
         IDS(3, 4),
         2},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        SamplerInput input = {
            .params = &(SamplingParams){.processors = &cases[i].processors},
            .history = cases[i].history,
            .prompt_length = min_i64(2, cases[i].history.count),
            .is_last_token = cases[i].is_last,
        };
        SamplerOutput sample = sample_of((TestRow){input, cases[i].allowed}, (float[]){5, 4, 3, 2, 1});
        cr_expect_eq(sample.token.id, cases[i].expected, "case %d gave %d", i, sample.token.id);
    }
}

/* Returns the next token after the prompt 0 and the output 1, 2, 2. */
static int32_t sampled_after_history(SamplingParams sampling, const float *logits)
{
    return sample_of((TestRow){{.params = &sampling, .history = {(int32_t[]){0, 1, 2, 2}, 4}, .prompt_length = 1}},
                     logits)
        .token.id;
}

Test(sampling, penalties_and_biases_follow_their_definitions)
{
    const LogitBias twice[] = {{.id = 4, .bias = 3}, {.id = 4, .bias = 3}};
    cr_expect_eq(sampled_after_history((SamplingParams){.presence_penalty = 1}, (float[]){5, 5.9f, 5.9f, 0, 0}), 0);
    cr_expect_eq(sampled_after_history((SamplingParams){.presence_penalty = 1}, (float[]){5, 5.9f, 6.1f, 0, 0}), 2);
    cr_expect_eq(sampled_after_history((SamplingParams){.frequency_penalty = 1}, (float[]){5, 6.1f, 7, 0, 0}), 1);
    cr_expect_eq(sampled_after_history((SamplingParams){.repetition_penalty = 2}, (float[]){5, 5, 5, 2.6f, 0}), 3);
    cr_expect_eq(sampled_after_history((SamplingParams){.repetition_penalty = 2}, (float[]){0, 0, 5, 2.4f, 0}), 2);
    cr_expect_eq(sampled_after_history((SamplingParams){.repetition_penalty = 2}, (float[]){-1, -1, -1, -3, -1.9f}), 4);
    cr_expect_eq(sampled_after_history(
                     (SamplingParams){.logit_bias = &(LogitBias){.id = 4, .bias = 5.5f}, .logit_bias_count = 1},
                     (float[]){5, 5, 5, 5, 0}),
                 4);
    cr_expect_eq(
        sampled_after_history((SamplingParams){.logit_bias = twice, .logit_bias_count = 2}, (float[]){5, 5, 5, 5, 0}),
        4);
    /* The bias comes first, and a token that only has a bias is not penalised. */
    cr_expect_eq(sampled_after_history((SamplingParams){.logit_bias = &(LogitBias){.id = 1, .bias = 4},
                                                        .logit_bias_count = 1,
                                                        .repetition_penalty = 2},
                                       (float[]){0, 4, 0, 5, 0}),
                 3);
    cr_expect_eq(sampled_after_history((SamplingParams){.logit_bias = &(LogitBias){.id = 4, .bias = 6},
                                                        .logit_bias_count = 1,
                                                        .repetition_penalty = 2},
                                       (float[]){0, 4, 0, 5, 0}),
                 4);
    SamplingParams overflowing = {.repetition_penalty = 1e-6, .temperature = 1};
    cr_expect_eq(sampled_after_history(overflowing, (float[]){0, 1e38f, 0, 2e38f, 0}), 1);
}

Test(sampling, samples_follow_the_softmax_after_temperature_top_k_top_p_and_min_p)
{
    enum { DRAWS = 10000 };
    static const struct {
        SamplingParams sampling;
        double weights[FEW]; /* the expected odds, where the model's own are 1, 2, 0, 4, 3 */
    } cases[] = {
        {{.temperature = 0.5}, {1, 4, 0, 16, 9}},
        {{.temperature = 1e6}, {1, 1, 0, 1, 1}},
        {{.temperature = DBL_TRUE_MIN}, {0, 0, 0, 1, 0}},
        {{.temperature = 1, .top_k = 3}, {0, 2, 0, 4, 3}},
        {{.temperature = 1, .top_k = 9, .top_p = 1}, {1, 2, 0, 4, 3}},
        {{.temperature = 1, .top_p = 0.75}, {0, 2, 0, 4, 3}},
        {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 0, 0, 4, 3}},
        {{.temperature = 1, .top_p = DBL_MIN}, {0, 0, 0, 1, 0}},
        {{.temperature = 0.5, .min_p = 0.3}, {0, 0, 0, 16, 9}},
    };
    Backend *backend = test_backend_open(test_pool(), TEST_NATIVE, 1);
    float *logits = POOL_NEW(test_pool(), float, (int64_t)DRAWS *FEW);
    TestRow *rows = POOL_NEW(test_pool(), TestRow, DRAWS);
    for (int i = 0; i < DRAWS * FEW; i++)
        logits[i] = logf((float[]){1, 2, 0, 4, 3}[i % FEW]);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        for (int draw = 0; draw < DRAWS; draw++)
            rows[draw] = (TestRow){{.params = &cases[i].sampling, .history = {NULL, draw}}};
        const SamplerOutput *samples = rows_sample(backend, FEW, logits, rows, DRAWS);
        double counts[FEW] = {0};
        double total = 0.0;
        double chi_square = 0.0;
        for (int draw = 0; draw < DRAWS; draw++)
            counts[samples[draw].token.id]++;
        for (int id = 0; id < FEW; id++)
            total += cases[i].weights[id];
        for (int id = 0; id < FEW; id++) {
            double expected = DRAWS * cases[i].weights[id] / total;
            chi_square += counts[id] == expected ? 0.0 : pow(counts[id] - expected, 2) / expected;
        }
        /* With three degrees of freedom, chance exceeds it once in a thousand times. */
        cr_expect_lt(chi_square, 16.27, "case %d", i);
    }
}

/* All tokens but the first have this share of its weight, and the seed is one whose draw falls among them. */
static void tail_check(double weight)
{
    enum { LARGE = 1 << 18 };
    float *logits = POOL_NEW(test_pool(), float, LARGE);
    for (int id = 1; id < LARGE; id++)
        logits[id] = (float)log(weight);
    double tail = (LARGE - 1) * weight;
    SamplingParams sampling = {.temperature = 1};
    while (random_uniform(random_key(sampling.seed, "sample"), 0) < 1 - tail / 2)
        sampling.seed++;
    double expected = (random_uniform(random_key(sampling.seed, "sample"), 0) * (1 + tail) - 1) / weight;
    for (int i = 0; i < COUNT_OF(backends); i++) {
        Backend *backend = test_backend_open(test_pool(), backends[i], 1);
        double id = rows_sample(backend, LARGE, logits, &(TestRow){.input.params = &sampling}, 1)->token.id;
        cr_expect_float_eq(id, expected, 2.0, "%g on %s", weight, test_backend_names[backends[i]]);
    }
}

/* The second one's sums carry out of 32 bits. */
Test(sampling, the_tail_of_a_large_vocabulary_keeps_its_share)
{
    tail_check(0x1p-36);
    tail_check(0x1p-22);
}

/* What follows is the textbook's sampler: it sorts, and computes in doubles with the C library. */
typedef struct {
    int32_t id;
    double logit, weight;
} TextbookToken;

static int likeliest_first(const void *left, const void *right)
{
    const TextbookToken *a = left;
    const TextbookToken *b = right;
    if (a->logit == b->logit)
        return a->id - b->id;
    return a->logit > b->logit ? -1 : 1;
}

static TextbookToken *entries_sort(Pool *pool, const float *logits, int64_t vocab_size, double temperature)
{
    TextbookToken *entries = POOL_NEW(pool, TextbookToken, vocab_size);
    for (int32_t id = 0; id < vocab_size; id++)
        entries[id] = (TextbookToken){id, logits[id]};
    qsort(entries, (size_t)vocab_size, sizeof *entries, likeliest_first);
    for (int64_t i = 0; i < vocab_size; i++)
        entries[i].weight = exp((entries[i].logit - entries[0].logit) / temperature);
    return entries;
}

static double entries_total(const TextbookToken *entries, int64_t count)
{
    double total = 0.0;
    for (int64_t i = 0; i < count; i++)
        total += entries[i].weight;
    return total;
}

static float *logits_adjust(Pool *pool, const float *raw, int64_t vocab_size, TestRow row)
{
    const SamplingParams *sampling = row.input.params;
    float *logits = memcpy(POOL_NEW(pool, float, vocab_size), raw, (size_t)vocab_size * sizeof *raw);
    bool *seen = POOL_NEW(pool, bool, vocab_size);
    int *counts = POOL_NEW(pool, int, vocab_size);
    for (int64_t i = 0; i < sampling->logit_bias_count; i++)
        logits[sampling->logit_bias[i].id] += sampling->logit_bias[i].bias;
    for (int64_t i = 0; i < row.input.history.count; i++) {
        seen[row.input.history.ids[i]] = true;
        if (i >= row.input.prompt_length)
            counts[row.input.history.ids[i]]++;
    }
    for (int64_t id = 0; id < vocab_size; id++) {
        double logit = logits[id];
        if (seen[id])
            logit *= pow(sampling->repetition_penalty, logit > 0 ? -1 : 1);
        logit -= sampling->frequency_penalty * counts[id] + (counts[id] ? sampling->presence_penalty : 0);
        logits[id] = row.allowed && !row.allowed[id] ? -INFINITY : (float)logit;
    }
    return logits;
}

static int32_t textbook_sample(Pool *pool, const float *raw, int64_t vocab_size, TestRow row)
{
    const SamplingParams *sampling = row.input.params;
    TextbookToken *entries =
        entries_sort(pool, logits_adjust(pool, raw, vocab_size, row), vocab_size, sampling->temperature);
    if (sampling->temperature == 0.0)
        return entries[0].id;
    int64_t kept = sampling->top_k ? min_i64(sampling->top_k, vocab_size) : vocab_size;
    while (entries[kept - 1].weight < sampling->min_p)
        kept--;
    double *weights = POOL_NEW(pool, double, vocab_size);
    double goal = sampling->top_p * entries_total(entries, kept);
    double total = 0.0;
    for (int64_t i = 0; i < kept && total < goal; i++) {
        weights[entries[i].id] = entries[i].weight;
        total += entries[i].weight;
    }
    uint64_t index = (uint64_t)(row.input.history.count - row.input.prompt_length);
    double left = total * random_uniform(random_key(sampling->seed, "sample"), index);
    int32_t id = 0;
    for (; left >= weights[id]; id++)
        left -= weights[id];
    return id;
}

static void textbook_compare(const float *logits, int64_t vocab_size, TestRow row, const SamplerOutput *sample,
                             const char *name)
{
    Pool pool = {0};
    const TextbookToken *entries = entries_sort(&pool, logits, vocab_size, 1.0);
    double log_sum = entries[0].logit + log(entries_total(entries, vocab_size));
    cr_assert_eq(sample->token.id, textbook_sample(&pool, logits, vocab_size, row), "%s", name);
    cr_assert_float_eq(sample->token.logprob, logits[sample->token.id] - log_sum, 1e-4, "%s", name);
    cr_assert_eq(sample->top_count, min_i64(row.input.top_logprobs, vocab_size), "%s", name);
    for (int i = 0; i < sample->top_count; i++)
        cr_assert(sample->top[i].id == entries[i].id &&
                      fabs(sample->top[i].logprob - (entries[i].logit - log_sum)) < 1e-4,
                  "%s, top logprob %d", name, i);
    pool_free(&pool);
}

/* Returns `otherwise` half of the time, and else a uniform value. */
static double sometimes(Rng *rng, double otherwise, double min, double max)
{
    return rng_one_in(rng, 2) ? otherwise : rng_uniform(rng, min, max);
}

/* Its history is often so long that a batch's adjustments take several launches. */
static TestRow row_random(Rng *rng, float *logits, int64_t vocab_size)
{
    Pool *pool = test_pool();
    double spread = pow(10.0, rng_uniform(rng, -2.0, 1.5));
    bool ties = rng_one_in(rng, 3);
    bool *allowed = POOL_NEW(pool, bool, vocab_size);
    for (int64_t id = 0; id < vocab_size; id++) {
        double logit = rng_uniform(rng, -spread, spread);
        logits[id] = (float)(ties ? rint(logit) : logit);
        allowed[id] = id == vocab_size - 1 || rng_one_in(rng, 3);
    }
    Tokens history = {POOL_NEW(pool, int32_t, 3 * vocab_size), rng_integer(rng, 1, 3 * vocab_size)};
    for (int64_t i = 0; i < history.count; i++)
        history.ids[i] = (int32_t)rng_integer(rng, 0, vocab_size - 1);
    LogitBias *bias = POOL_NEW(pool, LogitBias, 1);
    bias->id = (int32_t)rng_integer(rng, 0, vocab_size - 1);
    bias->bias = (float)rng_uniform(rng, -3, 9);

    SamplingParams *sampling = POOL_NEW(pool, SamplingParams, 1);
    *sampling = (SamplingParams){.logit_bias = bias, .logit_bias_count = rng_one_in(rng, 3), .seed = rng->key};
    sampling->repetition_penalty = sometimes(rng, 1, 0.5, 2);
    sampling->frequency_penalty = sometimes(rng, 0, -0.5, 2);
    sampling->presence_penalty = sometimes(rng, 0, -0.5, 2);
    sampling->temperature = rng_one_in(rng, 8) ? 0 : sometimes(rng, 1, 0.2, 3);
    sampling->min_p = rng_one_in(rng, 2) ? 0 : sometimes(rng, 0, 0, 0.2);
    sampling->top_k = (int64_t)sometimes(rng, 0, 1, rng_one_in(rng, 2) ? 50 : 1.1 * (double)vocab_size);
    sampling->top_p = sometimes(rng, 1, 0.01, 1);
    TestRow row = {{.params = sampling, .history = history, .logprobs = true}, rng_one_in(rng, 3) ? allowed : NULL};
    row.input.prompt_length = rng_integer(rng, 1, history.count);
    row.input.top_logprobs = (int)sometimes(rng, 0, 1, MAX_TOP_LOGPROBS + 1);
    return row;
}

Test(sampling, every_backend_samples_what_a_full_sort_would)
{
    enum { ROWS = 12 };
    for (int seed = 0; seed < 24; seed++) {
        Pool pool = {0};
        Rng rng = rng_create("sampling", seed);
        int64_t vocab_size = rng_integer(&rng, 1, (int64_t[]){40, 700, 6000}[seed % 3]);
        float *logits = POOL_NEW(&pool, float, ROWS *vocab_size);
        TestRow rows[ROWS];
        for (int i = 0; i < ROWS; i++)
            rows[i] = row_random(&rng, logits + i * vocab_size, vocab_size);
        TestBackend which = backends[seed % COUNT_OF(backends)];
        const SamplerOutput *samples = rows_sample(test_backend_open(&pool, which, 2), vocab_size, logits, rows, ROWS);
        for (int i = 0; i < ROWS; i++)
            textbook_compare(logits + i * vocab_size, vocab_size, rows[i], &samples[i],
                             pool_format(&pool, "seed %d, row %d, on %s", seed, i, test_backend_names[which]));
        pool_free(&pool);
    }
}

Test(sampling, rows_that_each_fill_the_table_of_adjustments_keep_their_own)
{
    enum { ROWS = 3, VOCAB_SIZE = 2000 };
    float *logits = POOL_NEW(test_pool(), float, (int64_t)ROWS *VOCAB_SIZE);
    int32_t *ids = POOL_NEW(test_pool(), int32_t, (int64_t)2 * VOCAB_SIZE);
    for (int i = 0; i < 2 * VOCAB_SIZE; i++)
        ids[i] = i % VOCAB_SIZE;
    /* Each row has had all tokens but the one before its first. */
    SamplingParams sampling = {.presence_penalty = 1};
    TestRow rows[ROWS];
    for (int i = 0; i < ROWS; i++)
        rows[i] = (TestRow){{.params = &sampling, .history = {ids + 100 + i, VOCAB_SIZE - 1}}};
    for (int i = 0; i < COUNT_OF(backends); i++) {
        const SamplerOutput *samples =
            rows_sample(test_backend_open(test_pool(), backends[i], 1), VOCAB_SIZE, logits, rows, ROWS);
        for (int row = 0; row < ROWS; row++)
            cr_expect_eq(samples[row].token.id, 99 + row, "on %s", test_backend_names[backends[i]]);
    }
}
