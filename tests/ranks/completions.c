/* Packed completions are scored and trained with the same bits on every layout. Runs on 4 ranks. */
#include <math.h>
#include <string.h>

#include "core/math/rng.h"
#include "models/training/objectives/completion_batch.h"
#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

/* A row has two gradient blocks, so that context ranks share it. */
enum { SEQUENCES = 7, ROW_LENGTH = 300, MOST_TOKENS = SEQUENCES * ROW_LENGTH };

static const TestProblem problem = {
    .model = {.vocab_size = 67,
              .hidden = 12,
              .intermediate = 13,
              .layers = 4,
              .heads = 2,
              .kv_heads = 2,
              .head_dim = 4,
              .config_keys = "model_type: llama, attention_dropout: 0.5"},
    .batch = {.batch_size = SEQUENCES, .sequence_length = ROW_LENGTH, .has_documents = true, .is_weighted = true},
    .seed = 3,
};

static const OptimizerConfig optimizer = {.betas = {0.9, 0.99}, .epsilon = 1e-8};

/* One sequence fills a row, and one has an empty completion. */
static PromptCompletion *sequences_draw(Pool *pool)
{
    static const int64_t lengths[SEQUENCES] = {40, ROW_LENGTH, 2, 170, 9, 150, 120};
    Rng rng = rng_create("completions", 1);
    PromptCompletion *sequences = POOL_NEW(pool, PromptCompletion, SEQUENCES);
    for (int i = 0; i < SEQUENCES; i++) {
        Tokens tokens = {POOL_NEW(pool, int32_t, lengths[i]), lengths[i]};
        for (int64_t t = 0; t < tokens.count; t++)
            tokens.ids[t] = (int32_t)rng_integer(&rng, 0, problem.model.vocab_size - 1);
        sequences[i] = (PromptCompletion){tokens, i == 4 ? lengths[i] : rng_integer(&rng, 1, lengths[i] - 1)};
    }
    return sequences;
}

static CompletionBatch batch_pack(Pool *pool, ModelFixture *fixture, const PromptCompletion *sequences, int64_t count,
                                  double temperature)
{
    CompletionBatch batch = {
        .state = &fixture->state,
        .executor = &fixture->executor,
        .sequences = sequences,
        .count = count,
        .temperature = temperature,
    };
    completion_batch_pack(pool, &batch);
    return batch;
}

static bool floats_equal(const float *a, const float *b, int64_t count)
{
    return memcmp((const void *)a, (const void *)b, (size_t)count * sizeof *a) == 0;
}

typedef struct {
    float logprobs[MOST_TOKENS];
    uint64_t fingerprint;
} Outcome;

/* Takes a step on all sequences, and one on so few that some ranks get no row. */
static Outcome two_steps_run(Pool *pool, ModelFixture *fixture, const char *name)
{
    Outcome outcome = {0};
    const PromptCompletion *sequences = sequences_draw(pool);
    for (int64_t count = SEQUENCES; count > 0; count -= SEQUENCES - 1) {
        CompletionBatch batch = batch_pack(pool, fixture, sequences, count, 0.7);
        const float *scored = completion_batch_score(pool, &batch, &fixture->state.store->weights);
        double *derivatives = POOL_NEW(pool, double, batch.completion_tokens);
        for (int64_t t = 0; t < batch.completion_tokens; t++)
            derivatives[t] = 0.01 * (double)(t % 5 - 2);
        CompletionUpdate update = {
            .d_logprobs = derivatives, .optimizer = &optimizer, .lr = 0.01, .logprobs = outcome.logprobs};
        StepResult result = completion_batch_train(&batch, update);
        CHECK(!result.diverged_tensor && result.loss == 0.0, "%s", name);
        CHECK(result.rows == (count == 1 ? 1 : 3), "%d rows, %s", (int)result.rows, name);
        CHECK(floats_equal(scored, outcome.logprobs, batch.completion_tokens), "training scores differently, %s", name);
        outcome.fingerprint = result.fingerprint;
    }
    return outcome;
}

static void every_layout_gives_the_same_log_probabilities_and_weights(const World *world, const char *folder)
{
    static const TestLayout layouts[] = {
        {.backend = TEST_REFERENCE},
        {.backend = TEST_NATIVE, .micro_batch = 2, .recompute = ACTIVATION_CHECKPOINT_FULL},
        {.mesh = {.data = 4}, .shard = SHARD_FSDP, .micro_batch = 1, .backend = TEST_DEFERRED},
        {.mesh = {.tensor = 2, .context = 2, .sequence = TOGGLE_ON}, .micro_batch = 2, .backend = TEST_DEFERRED},
        {.mesh = {.context = 3}, .backend = TEST_NATIVE},
        {.mesh = {.pipeline = 3}, .micro_batch = 1, .backend = TEST_DEFERRED},
        {.mesh = {.data = 2, .pipeline = 2, .virtual_stages = 2}, .micro_batch = 1, .backend = TEST_NATIVE},
        {.mesh = {.tensor = 2}, .backend = TEST_CUDA_NCCL},
    };
    Outcome expected = {0};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Pool pool = {0};
        const char *name = layout_describe(&pool, layouts[i]);
        ModelFixture *fixture = model_fixture_open(&pool, world, problem, layouts[i]);
        Outcome outcome = fixture ? two_steps_run(&pool, fixture, name) : expected;
        if (i == 0) {
            world_broadcast(world, 0, &outcome, sizeof outcome);
            expected = outcome;
        }
        CHECK(floats_equal(outcome.logprobs, expected.logprobs, MOST_TOKENS), "%s", name);
        CHECK(outcome.fingerprint == expected.fingerprint, "%s", name);
        pool_free(&pool);
        world_max(world, 0);
    }
}

static void a_sequence_scores_the_same_alone_and_packed(const World *world, const char *folder)
{
    Pool pool = {0};
    ModelFixture *fixture = model_fixture_open(&pool, world, problem, (TestLayout){.backend = TEST_NATIVE});
    const PromptCompletion *sequences = sequences_draw(&pool);
    for (int i = 0; fixture && i < SEQUENCES; i++) {
        Weights *weights = &fixture->state.store->weights;
        CompletionBatch all = batch_pack(&pool, fixture, sequences, SEQUENCES, 1.0);
        CompletionBatch one = batch_pack(&pool, fixture, sequences + i, 1, 1.0);
        const float *packed = completion_batch_score(&pool, &all, weights) + all.completions[i].first;
        CHECK(floats_equal(packed, completion_batch_score(&pool, &one, weights), one.completion_tokens), "%d", i);
    }
    pool_free(&pool);
}

/* With a derivative of -1 / tokens for each, the loss is the mean cross-entropy. */
static void equal_derivatives_give_the_step_of_plain_training(const World *world, const char *folder)
{
    Pool pool = {0};
    TestProblem weighted = problem;
    weighted.model.config_keys = NULL;
    TestProblem plain = weighted;
    plain.batch.is_weighted = false;
    ModelFixture *ours = model_fixture_open(&pool, world, weighted, (TestLayout){.backend = TEST_NATIVE});
    ModelFixture *theirs = model_fixture_open(&pool, world, plain, (TestLayout){.backend = TEST_NATIVE});
    if (ours) {
        CompletionBatch batch = batch_pack(&pool, ours, sequences_draw(&pool), SEQUENCES, 1.0);
        double *derivatives = POOL_NEW(&pool, double, batch.completion_tokens);
        for (int64_t t = 0; t < batch.completion_tokens; t++)
            derivatives[t] = -1.0 / (double)batch.completion_tokens;
        float *logprobs = POOL_NEW(&pool, float, batch.completion_tokens);
        CompletionUpdate update = {
            .d_logprobs = derivatives, .optimizer = &optimizer, .lr = 0.01, .logprobs = logprobs};
        StepResult result = completion_batch_train(&batch, update);

        Batch rows = batch.batch;
        rows.shape.is_weighted = false;
        StepResult expected = train_step(&theirs->state, &theirs->executor, &rows, &optimizer, 0.01);
        double sum = 0.0;
        for (int i = 0; i < SEQUENCES; i++)
            sum += completion_batch_sum(&batch, logprobs, i);
        CHECK(fabs(-sum / (double)batch.completion_tokens - expected.loss) < 1e-5, "the loss is %g", expected.loss);
        CHECK(result.fingerprint == expected.fingerprint, "the weights differ");

        derivatives[0] = NAN;
        StepResult diverged = completion_batch_train(&batch, update);
        CHECK(diverged.diverged_tensor && diverged.fingerprint == result.fingerprint, "a NaN changed the weights");
    }
    pool_free(&pool);
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(every_layout_gives_the_same_log_probabilities_and_weights),
        RANK_TEST(a_sequence_scores_the_same_alone_and_packed),
        RANK_TEST(equal_derivatives_give_the_step_of_plain_training),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
