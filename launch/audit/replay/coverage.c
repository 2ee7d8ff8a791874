/* Puts into words how far a replay's finding reaches. */
#include "launch/audit/replay/replay.h"

#include "launch/audit/common/output.h"

static void steps_claim(const Replay *replay, Coverage *scope)
{
    const ReplayResult *finding = &replay->result;
    int64_t identical = finding->identical_steps;
    if (identical)
        coverage_add_proved(
            scope,
            "%s of the metrics: the recipe and the data give the recorded batches, losses and norms, bit "
            "for bit",
            steps_text(scope->pool, replay->first_step, replay->first_step + identical - 1));
    if (finding->agreeing_steps > identical)
        coverage_add_proved(
            scope, "%s of the metrics: the same batches and rates, and losses and norms within the tolerance",
            steps_text(scope->pool, replay->first_step + identical, replay->first_step + finding->agreeing_steps - 1));
}

static void checkpoints_claim(const Replay *replay, Coverage *scope)
{
    const ReplayResult *finding = &replay->result;
    Pool *pool = scope->pool;
    if (finding->matching_checkpoints.count)
        coverage_add_proved(scope, "%s: every weight and moment, the config, the data positions%s",
                            checkpoints_text(pool, finding->matching_checkpoints),
                            finding->without_assets.count ? " and the tokenizer"
                                                          : ", the tokenizer and the settings for generation");
    if (finding->without_tensors.count)
        coverage_add_unchecked(
            scope, "any weight or moment in %s: `fast` numerics repeat only on the run's own hardware and layout",
            checkpoints_text(pool, finding->without_tensors));
    if (!finding->matching_checkpoints.count && !finding->without_tensors.count)
        coverage_add_unchecked(scope, "any stored weights, since no checkpoint was found to agree with these steps");
    if (finding->without_assets.count)
        coverage_add_unchecked(
            scope,
            "the settings for generation, and any template that no record used, in %s: the recipe's tokenizer "
            "or starting model is not here as it was, or an earlier MINX wrote them",
            checkpoints_text(pool, finding->without_assets));
    if (finding->pruned.count)
        coverage_add_unchecked(scope, "%s, which the run pruned meanwhile", checkpoints_text(pool, finding->pruned));
}

/* Of the steps and checkpoints after the last that agrees. */
static void rest_claim(const Replay *replay, Coverage *scope)
{
    const ReplayResult *finding = &replay->result;
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    int64_t reached = replay->first_step + finding->agreeing_steps - 1;
    if (finding->outcome > OUTCOME_WITHIN_TOLERANCE || replay->settings->to || (newest && newest->step > reached))
        coverage_add_unchecked(scope, "any step or checkpoint after step %lld",
                               (long long)max_i64(reached, finding->step));
}

Coverage replay_coverage(const Replay *replay)
{
    const ReplayResult *finding = &replay->result;
    Coverage scope = {replay->pool};
    steps_claim(replay, &scope);
    if (replay->trusted_start)
        coverage_add_unchecked(&scope, "%s, where the replay starts: it is taken on trust", replay->trusted_start);
    checkpoints_claim(replay, &scope);
    StepList unchecked = finding->without_validation;
    if (unchecked.count)
        coverage_add_unchecked(
            &scope,
            "%d validation loss%s within %s: the run no longer has the settings or the held-out data of that "
            "time",
            unchecked.count, unchecked.count == 1 ? "" : "es",
            steps_text(scope.pool, unchecked.items[0], unchecked.items[unchecked.count - 1]));
    rest_claim(replay, &scope);
    coverage_add_unchecked(
        &scope, "data that these steps do not read, the timings, and what `verify` checks: the lock, and the "
                "checkpoints' recipes and chain of digests");
    return scope;
}
