/* Direct preference optimisation (Rafailov and others), with what TRL calls the sigmoid loss. A completion's reward is
 * beta * (log policy - log reference), a pair's margin is its chosen reward minus its rejected one, and the loss is the
 * mean of -log(sigmoid(margin)). */
#include "core/math/portable_math.h"
#include "models/training/objectives/completion_batch.h"
#include "models/training/objectives/objective.h"
#include "models/training/objectives/record_validation.h"

/* Pair i of a batch is its sequences 2 * i + CHOSEN and 2 * i + REJECTED. */
enum { CHOSEN, REJECTED };

typedef struct {
    double loss, margin, accuracy;
    double rewards[2];
    double d_margin; /* the derivative of its loss */
} PairScore;

static CompletionBatch pairs_pack(Pool *pool, TrainEngine *engine, const RecordBatch *records)
{
    PromptCompletion *sequences = POOL_NEW(pool, PromptCompletion, 2 * records->count);
    for (int64_t i = 0; i < records->count; i++) {
        sequences[2 * i + CHOSEN] = records->pairs[i].chosen;
        sequences[2 * i + REJECTED] = records->pairs[i].rejected;
    }
    CompletionBatch batch = {
        .state = &engine->state,
        .executor = &engine->executor,
        .sequences = sequences,
        .count = 2 * records->count,
        .temperature = 1.0,
    };
    completion_batch_pack(pool, &batch);
    return batch;
}

/* The exponential is of minus the margin's magnitude, and so cannot overflow. An infinite margin would give a finite
 * derivative, so it is made NaN, by which the step diverges. */
static PairScore pair_score(double chosen_reward, double rejected_reward)
{
    double margin = chosen_reward - rejected_reward;
    if (!isfinite(margin))
        margin = NAN;
    double odds = portable_exp(-fabs(margin));
    return (PairScore){
        .loss = fmax(-margin, 0.0) + portable_log(1.0 + odds),
        .margin = margin,
        .accuracy = margin > 0.0 ? 1.0 : 0.0,
        .rewards = {[CHOSEN] = chosen_reward, [REJECTED] = rejected_reward},
        .d_margin = -(margin > 0.0 ? odds : 1.0) / (1.0 + odds),
    };
}

/* Runs the reference and then the policy forward. */
static PairScore *pairs_score(Pool *pool, const CompletionBatch *batch, double beta)
{
    const float *reference = completion_batch_score(pool, batch, batch->state->reference.weights);
    const float *policy = completion_batch_score(pool, batch, &batch->state->store->weights);
    double *rewards = POOL_NEW(pool, double, batch->count);
    for (int64_t i = 0; i < batch->count; i++)
        rewards[i] = beta * (completion_batch_sum(batch, policy, i) - completion_batch_sum(batch, reference, i));
    PairScore *scores = POOL_NEW(pool, PairScore, batch->count / 2);
    for (int64_t i = 0; i < batch->count / 2; i++)
        scores[i] = pair_score(rewards[2 * i + CHOSEN], rewards[2 * i + REJECTED]);
    return scores;
}

/* Returns the mean loss's derivative by each token's log-probability, which is the same throughout a completion. */
static double *loss_differentiate(Pool *pool, const CompletionBatch *batch, const PairScore *scores, double beta)
{
    int64_t pairs = batch->count / 2;
    double *d_logprobs = POOL_NEW(pool, double, batch->completion_tokens);
    for (int64_t i = 0; i < batch->count; i++) {
        double d_chosen = beta * scores[i / 2].d_margin / (double)pairs;
        for (int64_t token = batch->completions[i].first; token < range_end(batch->completions[i]); token++)
            d_logprobs[token] = i % 2 == CHOSEN ? d_chosen : -d_chosen;
    }
    return d_logprobs;
}

/* The result's loss so far is what the model adds, such as a MoE's load-balancing loss. */
static void scores_report(const PairScore *scores, int64_t pairs, StepMetrics *metrics)
{
    PairScore sum = {0};
    for (const PairScore *score = scores; score < scores + pairs; score++) {
        sum.loss += score->loss;
        sum.margin += score->margin;
        sum.accuracy += score->accuracy;
        sum.rewards[CHOSEN] += score->rewards[CHOSEN];
        sum.rewards[REJECTED] += score->rewards[REJECTED];
    }
    metrics->result.loss += sum.loss / (double)pairs;
    step_metrics_add(metrics, "margin", sum.margin / (double)pairs);
    step_metrics_add(metrics, "accuracy", sum.accuracy / (double)pairs);
    step_metrics_add(metrics, "chosen_reward", sum.rewards[CHOSEN] / (double)pairs);
    step_metrics_add(metrics, "rejected_reward", sum.rewards[REJECTED] / (double)pairs);
}

static void pairs_train(Pool *pool, TrainEngine *engine, const RecordBatch *records, double beta, StepMetrics *metrics)
{
    CompletionBatch batch = pairs_pack(pool, engine, records);
    const PairScore *scores = pairs_score(pool, &batch, beta);
    CompletionUpdate update = {
        .d_logprobs = loss_differentiate(pool, &batch, scores, beta),
        .optimizer = &engine->context.job->recipe.optimizer,
        .lr = metrics->lr,
    };
    metrics->result = completion_batch_train(&batch, update);
    metrics->tokens = batch.tokens;
    metrics->trained_tokens = batch.completion_tokens;
    scores_report(scores, records->count, metrics);
}

static bool dpo_train(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    Pool pool = {0};
    double began = clock_seconds();
    RecordBatch records;
    bool was_read = batch_sampler_read_records(&pool, &engine->sampler, metrics->step, &records, error);
    bool ok = world_all_ok(engine->context.world, was_read, error);
    if (ok) {
        metrics->batch_digest = record_batch_digest(&records);
        metrics->data_seconds = clock_seconds() - began;
        pairs_train(&pool, engine, &records, stage->objective.beta, metrics);
    }
    pool_free(&pool);
    return ok;
}

static bool pairs_evaluate(TrainEngine *engine, const CurriculumStage *stage, const RecordBatch *records,
                           RecordResult *results, Error *error)
{
    Pool pool = {0};
    CompletionBatch batch = pairs_pack(&pool, engine, records);
    const PairScore *scores = pairs_score(&pool, &batch, stage->objective.beta);
    for (int64_t i = 0; i < records->count; i++)
        results[i] = (RecordResult){scores[i].loss, {scores[i].margin, scores[i].accuracy}};
    pool_free(&pool);
    return true;
}

static bool dpo_validate(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    RecordEvaluator evaluator = {{"val_margin", "val_accuracy"}, stage->batch_size, pairs_evaluate};
    return record_validation_run(engine, stage, &evaluator, metrics, error);
}

const ObjectiveOps dpo_objective = {.train = dpo_train, .validate = dpo_validate};
