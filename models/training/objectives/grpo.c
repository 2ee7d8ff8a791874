/* Group relative policy optimisation (Shao and others, 2024), with the loss of DAPO (Yu and others, 2025), which TRL
 * has by default. A step draws a group of samples for each prompt, rewards them, and makes one update:
 *
 *   loss = the mean over all completion tokens of  ratio * (beta * kl - advantage)
 *
 * The ratio of the policy to the one that drew the samples is 1, so nothing is clipped, and only its derivative shows.
 */
#include "models/training/objectives/objective.h"

#include <math.h>

#include "core/config/json.h"
#include "core/math/random.h"
#include "models/training/objectives/completion_batch.h"
#include "models/training/objectives/record_validation.h"

#define ADVANTAGE_EPSILON 1e-4

/* What the present step has logged. StepMetrics points to the lines. */
typedef struct {
    Buffer lines[SAMPLE_SPLITS];
    int64_t counts[SAMPLE_SPLITS];
} StepLog;

static void step_log_clear(void *untyped)
{
    StepLog *log = untyped;
    for (int split = 0; split < SAMPLE_SPLITS; split++)
        free(log->lines[split].bytes);
    *log = (StepLog){0};
}

static bool grpo_open(Pool *pool, TrainEngine *engine, Range steps, Error *error)
{
    engine->objective_state = POOL_NEW(pool, StepLog, 1);
    pool_defer(pool, step_log_clear, engine->objective_state);
    return true;
}

static int64_t samples_per_prompt(const Samples *samples)
{
    return samples->split == SAMPLES_VALIDATION ? 1 : samples->objective->group_size;
}

static Samples samples_create(Pool *pool, const TrainEngine *engine, const CurriculumStage *stage,
                              const RecordBatch *records, SampleSplit split)
{
    const StepLog *log = engine->objective_state;
    Samples samples = {
        .objective = &stage->objective, .step = engine->progress.step, .split = split, .first = log->counts[split]};
    int64_t group_size = samples_per_prompt(&samples);
    samples.count = records->count * group_size;
    samples.items = POOL_NEW(pool, Sample, samples.count);
    samples.rewards = POOL_NEW(pool, double, samples.count);
    for (int64_t i = 0; i < records->count; i++) {
        const PromptRecord *prompt = &records->prompts[i];
        json_t *record = json_loadb(prompt->record.bytes, (size_t)prompt->record.size, JSON_ALLOW_NUL, NULL);
        ASSERT(json_own(pool, record));
        for (int64_t member = 0; member < group_size; member++)
            samples.items[i * group_size + member] = (Sample){record, prompt->tokens};
    }
    return samples;
}

/* A validation has the same seeds at every step, so that two of them differ only by the weights. */
static const uint64_t *seeds_derive(Pool *pool, uint64_t recipe_seed, const Samples *samples)
{
    uint64_t key = random_bits(random_key(recipe_seed, "rollout"),
                               samples->split == SAMPLES_VALIDATION ? 0 : (uint64_t)samples->step);
    uint64_t *seeds = POOL_NEW(pool, uint64_t, samples->count);
    for (int64_t i = 0; i < samples->count; i++)
        seeds[i] = random_bits(key, (uint64_t)(samples->first + i));
    return seeds;
}

/* Returns false if some logits were not finite. */
static bool samples_draw(Pool *pool, const TrainEngine *engine, Samples *samples)
{
    const SampleHooks *hooks = &engine->sample_hooks;
    if (hooks->recall && hooks->recall(hooks->context, samples))
        return true;
    int64_t group_size = samples_per_prompt(samples);
    Tokens *prompts = POOL_NEW(pool, Tokens, samples->count / group_size);
    for (int64_t i = 0; i < samples->count; i += group_size)
        prompts[i / group_size] = samples->items[i].prompt;
    GeneratorInput input = {
        .prompts = prompts,
        .prompt_count = samples->count / group_size,
        .group_size = group_size,
        .seeds = seeds_derive(pool, (uint64_t)engine->context.job->recipe.seed, samples),
        .max_tokens = samples->objective->max_tokens,
        .temperature = samples->objective->temperature,
    };
    const GeneratedCompletion *completions = generator_run(pool, engine->generator, input);
    for (int64_t i = 0; i < samples->count; i++) {
        if (completions[i].finish_reason == FINISH_ERROR)
            return false;
        samples->items[i].completion = completions[i].tokens;
        samples->items[i].logprobs = completions[i].logprobs;
        samples->items[i].is_truncated = completions[i].finish_reason == FINISH_LENGTH;
    }
    return true;
}

/* Rank 0 decodes and scores the samples, and makes their lines of samples.jsonl. Every rank gets the rewards. */
static bool samples_reward(Pool *pool, const TrainEngine *engine, Samples *samples, Error *error)
{
    const TrainContext *context = &engine->context;
    bool is_first = context->world->rank == 0;
    if (is_first)
        samples_decode(pool, &context->job->assets.tokenizer, samples);
    const SampleHooks *hooks = &engine->sample_hooks;
    bool ok = samples->objective->reward.command ? hooks->score(hooks->context, samples, error)
                                                 : !is_first || samples_match_answers(context->log, samples, error);
    if (!world_all_ok(context->world, ok, error))
        return false;
    world_broadcast(context->world, 0, samples->rewards, samples->count * (int64_t)sizeof(double));
    StepLog *log = engine->objective_state;
    log->counts[samples->split] += samples->count;
    if (is_first)
        samples_append_log_lines(samples, &log->lines[samples->split]);
    return true;
}

typedef struct {
    double mean, std;
} Moments;

/* The standard deviation is the unbiased one. Sums start from the first value, so equal values give exactly 0. */
static Moments moments_of(const double *values, int64_t count)
{
    double sum = 0.0, squares = 0.0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] - values[0];
    double mean = values[0] + sum / (double)count;
    for (int64_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return (Moments){mean, sqrt(squares / (double)(count - 1))};
}

/* Returns [samples]: how much better each did than its group, in the group's standard deviations. */
static double *advantages_compute(Pool *pool, const Samples *samples)
{
    int64_t group_size = samples->objective->group_size;
    double *advantages = POOL_NEW(pool, double, samples->count);
    for (int64_t first = 0; first < samples->count; first += group_size) {
        Moments group = moments_of(samples->rewards + first, group_size);
        for (int64_t i = first; i < first + group_size; i++)
            advantages[i] = (samples->rewards[i] - group.mean) / (group.std + ADVANTAGE_EPSILON);
    }
    return advantages;
}

static CompletionBatch samples_pack(Pool *pool, TrainEngine *engine, const Samples *samples)
{
    PromptCompletion *sequences = POOL_NEW(pool, PromptCompletion, samples->count);
    for (int64_t i = 0; i < samples->count; i++) {
        Tokens prompt = samples->items[i].prompt, completion = samples->items[i].completion;
        int32_t *ids = POOL_NEW(pool, int32_t, prompt.count + completion.count);
        memcpy(ids, prompt.ids, (size_t)prompt.count * sizeof *ids);
        memcpy(ids + prompt.count, completion.ids, (size_t)completion.count * sizeof *ids);
        sequences[i] = (PromptCompletion){{ids, prompt.count + completion.count}, prompt.count};
    }
    CompletionBatch batch = {
        .state = &engine->state,
        .executor = &engine->executor,
        .sequences = sequences,
        .count = samples->count,
        .temperature = samples->objective->temperature,
    };
    completion_batch_pack(pool, &batch);
    return batch;
}

/* Returns the serving engine's log-probabilities, by token, or NULL if the samples come from a log. */
static const float *sampled_logprobs(Pool *pool, const Samples *samples, const CompletionBatch *batch)
{
    if (!samples->items[0].logprobs)
        return NULL;
    float *logprobs = POOL_NEW(pool, float, batch->completion_tokens);
    for (int64_t i = 0; i < samples->count; i++)
        memcpy(logprobs + batch->completions[i].first, samples->items[i].logprobs,
               (size_t)batch->completions[i].count * sizeof *logprobs);
    return logprobs;
}

/* Returns the policy's log-probabilities minus the reference's, by token. In exact numerics the policy's are those that
 * came with the samples, and need no pass of their own. */
static const double *log_ratios_compute(Pool *pool, const TrainEngine *engine, const CompletionBatch *batch,
                                        const float *sampled)
{
    bool is_exact = engine->context.plan->numerics.choice == NUMERICS_EXACT;
    const float *policy =
        sampled && is_exact ? sampled : completion_batch_score(pool, batch, &engine->state.store->weights);
    const float *reference = completion_batch_score(pool, batch, engine->state.reference.weights);
    double *log_ratios = POOL_NEW(pool, double, batch->completion_tokens);
    for (int64_t token = 0; token < batch->completion_tokens; token++)
        log_ratios[token] = (double)policy[token] - (double)reference[token];
    return log_ratios;
}

typedef struct {
    double loss, kl;
    double *d_logprobs; /* by token */
} GrpoLoss;

/* `log_ratios` is NULL if beta is 0. The KL divergence is Schulman's estimate exp(-x) + x - 1. Since the ratio weighs
 * it too, as in DeepSeek-V3.2, its derivative comes to x. */
static GrpoLoss loss_compute(Pool *pool, const Samples *samples, const CompletionBatch *batch, const double *log_ratios)
{
    const double *advantages = advantages_compute(pool, samples);
    double beta = samples->objective->beta;
    double tokens = (double)batch->completion_tokens;
    GrpoLoss total = {.d_logprobs = POOL_NEW(pool, double, batch->completion_tokens)};
    for (int64_t i = 0; i < samples->count; i++) {
        for (int64_t token = batch->completions[i].first; token < range_end(batch->completions[i]); token++) {
            double x = log_ratios ? log_ratios[token] : 0.0;
            double kl = portable_exp(-x) + x - 1.0;
            total.kl += kl / tokens;
            total.loss += (beta * kl - advantages[i]) / tokens;
            total.d_logprobs[token] = (beta * x - advantages[i]) / tokens;
        }
    }
    return total;
}

/* It is NaN if any difference is. */
static double largest_gap(const float *a, const float *b, int64_t count)
{
    double largest = 0.0;
    for (int64_t i = 0; i < count; i++) {
        double gap = fabs((double)a[i] - (double)b[i]);
        largest = isnan(gap) || gap > largest ? gap : largest;
    }
    return largest;
}

static void samples_report(const Samples *samples, const CompletionBatch *batch, StepMetrics *metrics)
{
    Moments reward = moments_of(samples->rewards, samples->count);
    int64_t truncated = 0;
    for (int64_t i = 0; i < samples->count; i++)
        truncated += samples->items[i].is_truncated;
    metrics->tokens = batch->tokens;
    metrics->trained_tokens = batch->completion_tokens;
    step_metrics_add(metrics, "reward", reward.mean);
    step_metrics_add(metrics, "reward_std", reward.std);
    step_metrics_add(metrics, "completion_length", (double)batch->completion_tokens / (double)samples->count);
    step_metrics_add(metrics, "truncated", (double)truncated / (double)samples->count);
}

static void policy_update(Pool *pool, TrainEngine *engine, const Samples *samples, StepMetrics *metrics)
{
    CompletionBatch batch = samples_pack(pool, engine, samples);
    const float *sampled = sampled_logprobs(pool, samples, &batch);
    bool has_kl = objective_needs_reference(samples->objective);
    GrpoLoss loss =
        loss_compute(pool, samples, &batch, has_kl ? log_ratios_compute(pool, engine, &batch, sampled) : NULL);
    CompletionUpdate update = {
        .d_logprobs = loss.d_logprobs,
        .optimizer = &engine->context.job->recipe.optimizer,
        .lr = metrics->lr,
        .logprobs = POOL_NEW(pool, float, batch.completion_tokens),
    };
    metrics->result = completion_batch_train(&batch, update);
    metrics->result.loss += loss.loss;
    samples_report(samples, &batch, metrics);
    if (has_kl)
        step_metrics_add(metrics, "kl", loss.kl);
    if (sampled)
        step_metrics_add(metrics, "logprob_gap", largest_gap(sampled, update.logprobs, batch.completion_tokens));
}

static bool step_take(Pool *pool, TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    double began = clock_seconds();
    RecordBatch records;
    bool read = batch_sampler_read_records(pool, &engine->sampler, metrics->step, &records, error);
    if (!world_all_ok(engine->context.world, read, error))
        return false;
    metrics->batch_digest = record_batch_digest(&records);
    metrics->data_seconds = clock_seconds() - began;

    Samples samples = samples_create(pool, engine, stage, &records, SAMPLES_TRAIN);
    if (!samples_draw(pool, engine, &samples)) {
        for (int64_t i = 0; i < samples.count; i++)
            metrics->tokens += samples.items[i].prompt.count;
        metrics->result = (StepResult){
            .loss = NAN,
            .grad_norm = NAN,
            .diverged_tensor = "logits",
            .fingerprint = train_state_fingerprint(&engine->state),
        };
        return true;
    }
    if (!samples_reward(pool, engine, &samples, error))
        return false;
    policy_update(pool, engine, &samples, metrics);
    return true;
}

static bool grpo_train(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    StepLog *log = engine->objective_state;
    step_log_clear(log);
    Pool pool = {0};
    bool ok = step_take(&pool, engine, stage, metrics, error);
    pool_free(&pool);
    metrics->sample_lines[SAMPLES_TRAIN] = buffer_text(&log->lines[SAMPLES_TRAIN]);
    return ok;
}

static bool prompts_evaluate(TrainEngine *engine, const CurriculumStage *stage, const RecordBatch *records,
                             RecordResult *results, Error *error)
{
    Pool pool = {0};
    Samples samples = samples_create(&pool, engine, stage, records, SAMPLES_VALIDATION);
    bool is_finite = samples_draw(&pool, engine, &samples);
    bool ok = !is_finite || samples_reward(&pool, engine, &samples, error);
    for (int64_t i = 0; i < samples.count; i++)
        results[i] = is_finite ? (RecordResult){-samples.rewards[i], {samples.rewards[i]}} : (RecordResult){NAN, {NAN}};
    pool_free(&pool);
    return ok;
}

static bool grpo_validate(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    const StepLog *log = engine->objective_state;
    RecordEvaluator evaluator = {
        .scalar_names = {"val_reward"}, .batch_size = stage_sequences(stage), .evaluate = prompts_evaluate};
    if (!record_validation_run(engine, stage, &evaluator, metrics, error))
        return false;
    metrics->sample_lines[SAMPLES_VALIDATION] = buffer_text(&log->lines[SAMPLES_VALIDATION]);
    return true;
}

const ObjectiveOps grpo_objective = {grpo_open, grpo_train, grpo_validate};
