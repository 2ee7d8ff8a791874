/* Puts into words what a replay has proved, and what it has not checked. */
#include "launch/audit/replay/replay.h"

#include "launch/audit/common/output.h"

static void steps_coverage_add(const Replay *replay, Coverage *coverage)
{
    const ReplayResult *result = &replay->result;
    int64_t identical = result->identical_steps;
    if (identical)
        coverage_add_proved(
            coverage,
            "%s of the metrics: the recipe and the data give the recorded batches, losses and norms, bit "
            "for bit",
            steps_text(coverage->pool, replay->first_step, replay->first_step + identical - 1));
    if (result->agreeing_steps > identical)
        coverage_add_proved(coverage,
                            "%s of the metrics: the same batches and rates, and losses and norms within the tolerance",
                            steps_text(coverage->pool, replay->first_step + identical,
                                       replay->first_step + result->agreeing_steps - 1));
}

static void samples_coverage_add(const ReplayResult *result, Coverage *coverage)
{
    if (result->redrawn_steps)
        coverage_add_proved(coverage, "the samples of %lld GRPO step%s: drawn again, they are those in the log",
                            (long long)result->redrawn_steps, result->redrawn_steps == 1 ? "" : "s");
    if (result->recalled_steps)
        coverage_add_unchecked(coverage,
                               "that the model drew the samples of %lld GRPO step%s, or their logprob_gap: these "
                               "numerics do not repeat the run's, so the samples are taken on trust from the log",
                               (long long)result->recalled_steps, result->recalled_steps == 1 ? "" : "s");
    if (result->command_steps)
        coverage_add_unchecked(coverage,
                               "the rewards that a command gave in %lld step%s: a replay runs no command, so they are "
                               "taken on trust from the log",
                               (long long)result->command_steps, result->command_steps == 1 ? "" : "s");
}

static void checkpoints_coverage_add(const Replay *replay, Coverage *coverage)
{
    const ReplayResult *result = &replay->result;
    Pool *pool = coverage->pool;
    if (result->matching_checkpoints.count)
        coverage_add_proved(coverage, "%s: every weight and moment, the config, the data positions%s",
                            checkpoints_text(pool, result->matching_checkpoints),
                            result->without_assets.count ? " and the tokenizer"
                                                         : ", the tokenizer and the settings for generation");
    if (result->without_tensors.count)
        coverage_add_unchecked(
            coverage, "any weight or moment in %s: `fast` numerics repeat only on the run's own hardware and layout",
            checkpoints_text(pool, result->without_tensors));
    if (!result->matching_checkpoints.count && !result->without_tensors.count)
        coverage_add_unchecked(coverage, "any stored weights, since no checkpoint was found to agree with these steps");
    if (result->without_assets.count)
        coverage_add_unchecked(
            coverage,
            "the settings for generation, and any template that no record used, in %s: the recipe's tokenizer "
            "or starting model is not here as it was, or an earlier MINX wrote them",
            checkpoints_text(pool, result->without_assets));
    if (result->pruned.count)
        coverage_add_unchecked(coverage, "%s, which the run pruned meanwhile", checkpoints_text(pool, result->pruned));
}

static void later_steps_coverage_add(const Replay *replay, Coverage *coverage)
{
    const ReplayResult *result = &replay->result;
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    int64_t reached = replay->first_step + result->agreeing_steps - 1;
    if (result->outcome > OUTCOME_WITHIN_TOLERANCE || replay->settings->to || (latest && latest->step > reached))
        coverage_add_unchecked(coverage, "any step or checkpoint after step %lld",
                               (long long)max_i64(reached, result->step));
}

Coverage replay_coverage(const Replay *replay)
{
    const ReplayResult *result = &replay->result;
    Coverage coverage = {replay->pool};
    steps_coverage_add(replay, &coverage);
    samples_coverage_add(result, &coverage);
    if (replay->trusted_start)
        coverage_add_unchecked(&coverage, "%s, where the replay starts: it is taken on trust", replay->trusted_start);
    if (result->agreeing_steps > result->identical_steps && replay->job.eval_prompts.count)
        coverage_add_unchecked(&coverage, "the replies of the steps within the tolerance, which rounding may change");
    checkpoints_coverage_add(replay, &coverage);
    StepNumbers unchecked = result->without_validation;
    if (unchecked.count)
        coverage_add_unchecked(
            &coverage,
            "%d validation loss%s within %s: the run no longer has the settings or the held-out data of that "
            "time",
            unchecked.count, unchecked.count == 1 ? "" : "es",
            steps_text(coverage.pool, unchecked.items[0], unchecked.items[unchecked.count - 1]));
    later_steps_coverage_add(replay, &coverage);
    coverage_add_unchecked(
        &coverage, "data that these steps do not read, the timings, and what `verify` checks: the lock, and the "
                   "checkpoints' recipes and chain of digests");
    return coverage;
}
