/* The replay loop: trains a step, compares it with its line of metrics, and compares each checkpoint on the way. */
#include "launch/audit/replay/replay.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"
#include "data/batch_digest.h"
#include "launch/audit/replay/samples.h"
#include "launch/audit/run_reader/config_diff.h"
#include "models/training/logging/metrics.h"

/* What rank 0, which alone reads the metrics, tells the other ranks after a step. */
typedef enum {
    ACTION_CONTINUE,
    ACTION_REPLAN,     /* start again from this step's checkpoint, in another layout or numerics */
    ACTION_LOOK_AHEAD, /* take one more step to find the cause, and then stop */
    ACTION_STOP,
} LoopAction;

typedef struct {
    Replay *replay;
    bool is_rank_zero;
    MetricsReader metrics;
    Error metrics_error; /* why the metrics cannot be opened, if they cannot */
    TrainEngine engine;
    ReplaySamples *samples;
    StepValidation validation; /* for the current step */
    bool *skipped_sources;     /* [source]: those that its validation leaves out */
    double start_time;
} ReplayLoop;

void replay_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, ReplayCause cause, const char *reason)
{
    ReplayResult *result = &replay->result;
    result->outcome = outcome;
    result->step = step;
    result->cause = cause;
    POOL_APPEND(replay->pool, result->reasons.items, result->reasons.count, pool_format(replay->pool, "%s", reason));
}

static json_t *line_find(ReplayLoop *loop, int64_t step)
{
    bool found = loop->metrics.file && metrics_reader_seek(&loop->metrics, step) && loop->metrics.step == step;
    return found ? loop->metrics.line : NULL;
}

/* If the step has a checkpoint, its fingerprint must be the one in the metrics. */
static bool fingerprint_check(ReplayLoop *loop, int64_t step)
{
    Replay *replay = loop->replay;
    const RunCheckpoint *checkpoint = run_reader_at(&replay->run, step);
    const json_t *line = checkpoint ? line_find(loop, step) : NULL;
    if (!line || strcmp(text_at(checkpoint->manifest, "fingerprint"), text_at(line, "fingerprint")) == 0)
        return true;
    replay_conclude(replay, OUTCOME_DIFFERS, step, CAUSE_CHECKPOINT,
                    pool_format(replay->pool, "%s has the fingerprint %s, and the metrics have %s for that step",
                                checkpoint->folder, text_at(checkpoint->manifest, "fingerprint"),
                                text_at(line, "fingerprint")));
    return false;
}

/* A figure that rounding moves. Its error is relative to its magnitude, or to `min_scale` if that is more. */
typedef struct {
    const char *key;
    double min_scale;
} ApproximateKey;

/* Differences of log-probabilities may lie near 0. An accuracy jumps whenever such a difference changes its sign. */
static const ApproximateKey approximate_keys[] = {
    {"loss"},
    {"grad_norm"},
    {"val_loss"},
    {"val_losses"},
    {"margin", 1.0},
    {"val_margin", 1.0},
    {"chosen_reward", 1.0},
    {"rejected_reward", 1.0},
    {"kl", 1.0},
    {"accuracy", INFINITY},
    {"val_accuracy", INFINITY},
};

/* Returns the relative error of a number, or the worst among an object's numbers. It is NaN if either side lacks
 * one. */
static double relative_error(const json_t *recorded, const json_t *replayed, const char *key, double min_scale)
{
    const json_t *recorded_value = json_object_get(recorded, key);
    json_t *replayed_value = json_object_get(replayed, key);
    if (!json_is_object(replayed_value) || json_object_size(recorded_value) != json_object_size(replayed_value)) {
        double a = number_at(recorded, key);
        double b = number_at(replayed, key);
        return a == b ? 0.0 : fabs(a - b) / fmax(min_scale, fmax(fabs(a), fabs(b)));
    }
    double worst = 0.0;
    const char *member = NULL;
    json_t *value = NULL;
    json_object_foreach (replayed_value, member, value) {
        double error = relative_error(recorded_value, replayed_value, member, min_scale);
        worst = isnan(error) || error > worst ? error : worst;
    }
    return worst;
}

/* Returns NaN for a key that must match exactly. */
static double rounding_error(const json_t *recorded, const json_t *replayed, const char *key)
{
    for (int i = 0; i < COUNT_OF(approximate_keys); i++)
        if (strcmp(key, approximate_keys[i].key) == 0)
            return relative_error(recorded, replayed, key, approximate_keys[i].min_scale);
    return NAN;
}

/* Returns the differing keys that different rounding cannot explain. */
static StringList keys_beyond_tolerance(Pool *pool, Replay *replay, StringList keys, const json_t *recorded,
                                        const json_t *replayed)
{
    StringList beyond = {0};
    double worst = replay->result.worst_error;
    for (int i = 0; i < keys.count; i++) {
        const char *key = keys.items[i];
        double error = rounding_error(recorded, replayed, key);
        bool both_diverged = strcmp(key, "diverged") == 0 && text_at(recorded, key)[0] && text_at(replayed, key)[0];
        if (error <= replay->settings->tolerance)
            worst = fmax(worst, error);
        else if (!both_diverged && strcmp(key, "fingerprint") != 0)
            POOL_APPEND(pool, beyond.items, beyond.count, key);
    }
    if (!beyond.count) {
        replay->result.worst_error = worst;
        replay->result.outcome = OUTCOME_WITHIN_TOLERANCE;
    }
    return beyond;
}

/* If it is not known how the run validated, a validation loss that differs is only listed as unchecked. */
static StringList differing_keys_find(Pool *pool, ReplayLoop *loop, int64_t step, const json_t *replayed)
{
    Replay *replay = loop->replay;
    StepValidation validation = loop->validation;
    const json_t *recorded = loop->metrics.line;
    bool complete = json_object_get(lineage_span_at_step(&replay->run, step), "validation") != NULL;
    bool was_evaluated = json_object_get(recorded, "val_loss") || json_object_get(recorded, "val_losses");
    StringList keys =
        metrics_differing_keys(pool, recorded, replayed,
                               validation.is_due || was_evaluated ? VALIDATION_REQUIRED : VALIDATION_IGNORED, complete);
    replay->result.has_other_held_out_data = validation.has_other_data;
    if (validation.is_binding)
        return keys;
    StringList others = metrics_differing_keys(pool, recorded, replayed, VALIDATION_IGNORED, complete);
    StepNumbers *unchecked = &replay->result.without_validation;
    if (others.count < keys.count)
        POOL_APPEND(replay->pool, unchecked->items, unchecked->count, step);
    return others;
}

/* Returns whether the step agrees with its line. Once a step has been rounded differently, the state is another, and no
 * later step can be expected to have the same bits. */
static bool line_check(ReplayLoop *loop, int64_t step, json_t *replayed)
{
    Replay *replay = loop->replay;
    ReplayResult *result = &replay->result;
    json_t *recorded = loop->metrics.line;
    Pool pool = {0};
    StringList keys = differing_keys_find(&pool, loop, step, replayed);
    bool reproduced = !json_object_get(replayed, "diverged") &&
                      strcmp(text_at(recorded, "fingerprint"), text_at(replayed, "fingerprint")) == 0;
    bool is_tolerant =
        keys.count && !reproduced && !(result->outcome == OUTCOME_IDENTICAL && replay_layout_is_bitwise(replay, step));
    if (is_tolerant)
        keys = keys_beyond_tolerance(&pool, replay, keys, recorded, replayed);
    /* Weights that differ only by rounding may give any other text. */
    bool has_same_weights = strcmp(text_at(recorded, "fingerprint"), text_at(replayed, "fingerprint")) == 0 &&
                            result->outcome == OUTCOME_IDENTICAL;
    bool lacks_replies = loop->validation.is_due && replay_replies_are_missing(replay, step, recorded);
    if (lacks_replies || (has_same_weights && !json_values_agree(json_object_get(recorded, "replies"),
                                                                 json_object_get(replayed, "replies"))))
        POOL_APPEND(&pool, keys.items, keys.count, "replies");
    for (int i = 0; i < keys.count; i++)
        POOL_APPEND(replay->pool, result->keys.items, result->keys.count,
                    pool_format(replay->pool, "%s", keys.items[i]));
    pool_free(&pool);
    if (!keys.count)
        return true;
    result->outcome = OUTCOME_DIFFERS;
    result->step = step;
    result->recorded = json_own(replay->pool, json_incref(recorded));
    result->replayed = json_own(replay->pool, json_incref(replayed));
    replay_find_causes(replay);
    return false;
}

/* Compares a step with the metrics, and decides what comes next. Only rank 0 calls this. */
static LoopAction step_check(ReplayLoop *loop, const StepMetrics *step_metrics)
{
    Replay *replay = loop->replay;
    ReplayResult *result = &replay->result;
    int64_t step = step_metrics->step;
    json_t *replayed = train_metrics_line(step_metrics);
    if (train_metrics_line_has_digest_version_1(loop->metrics.line))
        json_object_del(replayed, "batch_digest_version");
    replay_samples_adopt_figures(loop->samples, loop->metrics.line, replayed);
    bool agrees = line_check(loop, step, replayed);
    json_decref(replayed);
    if (!agrees) {
        replay_samples_explain(loop->samples, step_metrics);
        bool only_fingerprint = result->keys.count == 1 && strcmp(result->keys.items[0], "fingerprint") == 0;
        bool has_next = step < loop->engine.last_step && line_find(loop, step + 1);
        return !result->cause && only_fingerprint && has_next ? ACTION_LOOK_AHEAD : ACTION_STOP;
    }
    if (!fingerprint_check(loop, step))
        return ACTION_STOP;
    result->agreeing_steps++;
    replay_samples_count(loop->samples, step_metrics);
    if (result->outcome == OUTCOME_IDENTICAL)
        result->identical_steps++;
    double seconds_per_step = (clock_seconds() - loop->start_time) / (double)result->agreeing_steps;
    if (clock_seconds() - loop->start_time > 2.0)
        log_progress(replay->session->log, false, "step %lld of %lld agrees  %s left", (long long)step,
                     (long long)replay->last_step,
                     number_format_duration(seconds_per_step * (double)(replay->last_step - step)).text);
    bool may_replan = step < min_i64(replay->last_step, loop->engine.last_step) &&
                      result->outcome == OUTCOME_IDENTICAL && run_reader_at(&replay->run, step);
    return may_replan && replay_layout_should_change(replay, step + 1) ? ACTION_REPLAN : ACTION_CONTINUE;
}

/* A wrong state stays wrong. So if the next step has the recorded fingerprint again, this step's had been edited. */
static bool look_ahead(ReplayLoop *loop, Error *error)
{
    Replay *replay = loop->replay;
    StepMetrics step_metrics;
    replay_samples_read(loop->samples, loop->engine.progress.step + 1);
    if (!replay_train_step(replay, &loop->engine, (StepValidation){0}, NULL, &step_metrics, error))
        return false;
    if (loop->is_rank_zero &&
        strcmp(text_at(loop->metrics.line, "fingerprint"), fingerprint_text(step_metrics.result.fingerprint).text) == 0)
        replay_conclude(replay, OUTCOME_DIFFERS, step_metrics.step - 1, CAUSE_METRICS,
                        "the next step has the recorded fingerprint again, so this line of the metrics was changed");
    return true;
}

/* After different rounding the state is another, so the tensors are compared only while all steps were identical.
 * Collective. */
static LoopAction checkpoint_check(ReplayLoop *loop, const RunCheckpoint *checkpoint, LoopAction action)
{
    Replay *replay = loop->replay;
    int pruned = replay->result.pruned.count;
    bool is_identical = world_max(replay->session->world, replay->result.outcome) == OUTCOME_IDENTICAL;
    if (!replay_compare_checkpoint(replay, &loop->engine, checkpoint, is_identical))
        return ACTION_STOP;
    return replay->result.pruned.count > pruned ? ACTION_CONTINUE : action;
}

/* Where an earlier release wrote the line, gives the step that release's digest. Rank 0 reads the whole batch for it.
 * Collective. */
static bool digest_match_version(const ReplayLoop *loop, const json_t *line, StepMetrics *step_metrics, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    if (line && train_metrics_line_has_digest_version_1(line)) {
        Batch batch;
        ok = batch_sampler_read(&pool, &loop->engine.sampler, step_metrics->step, &batch, error);
        step_metrics->batch_digest = batch_digest_version_1(&batch);
    }
    pool_free(&pool);
    return world_all_ok(loop->replay->session->world, ok, error);
}

/* Trains one step and compares it, and its checkpoint if it has one. Collective. */
static bool step_replay(ReplayLoop *loop, LoopAction *action, Error *error)
{
    Replay *replay = loop->replay;
    const World *world = replay->session->world;
    int64_t step = loop->engine.progress.step + 1;
    const json_t *line = line_find(loop, step);
    *action = ACTION_STOP;
    if (!world_max(world, line != NULL)) {
        replay_conclude(replay, OUTCOME_UNVERIFIABLE, step, CAUSE_METRICS,
                        loop->metrics_error.kind ? loop->metrics_error.message
                                                 : pool_format(replay->pool, "%s has no valid line for that step",
                                                               replay->run.metrics_path));
        return true;
    }
    replay_samples_read(loop->samples, step);
    if (!replay_samples_check(loop->samples, step, line))
        return true;
    if (loop->is_rank_zero)
        loop->validation = replay_validation_choose(replay, step, line, loop->skipped_sources);
    world_broadcast(world, 0, &loop->validation, sizeof loop->validation);
    world_broadcast(world, 0, loop->skipped_sources, replay->job.recipe.data.names.count * (int64_t)sizeof(bool));
    StepMetrics step_metrics;
    if (!replay_train_step(replay, &loop->engine, loop->validation, loop->skipped_sources, &step_metrics, error) ||
        !digest_match_version(loop, line, &step_metrics, error))
        return false;
    Pool pool = {0};
    bool ok = replay_replies_generate(&pool, replay, &loop->engine, line, &step_metrics, error);
    if (ok)
        *action = (LoopAction)world_max(world, loop->is_rank_zero ? step_check(loop, &step_metrics) : ACTION_CONTINUE);
    pool_free(&pool);
    if (!ok)
        return false;
    const RunCheckpoint *checkpoint = run_reader_listed(&replay->run, step);
    if (checkpoint && *action <= ACTION_REPLAN)
        *action = checkpoint_check(loop, checkpoint, *action);
    return *action != ACTION_LOOK_AHEAD || look_ahead(loop, error);
}

/* Checks the manifest of the checkpoint to start from. The engine checks the rest as it loads it. Collective. */
static bool start_check(const Replay *replay, Error *error)
{
    const TrainCheckpoint *start = replay->start.checkpoint;
    return world_all_ok(replay->session->world, !start || checkpoint_verify_manifest(&start->stored, error), error);
}

/* Opens a train engine on the present plan, and replays steps until they end, differ or need another plan. */
static bool plan_run(Pool *pool, ReplayLoop *loop, LoopAction *action, Error *error)
{
    Replay *replay = loop->replay;
    const Session *session = replay->session;
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    TrainContext context = {.world = session->world,
                            .backend = session->backend,
                            .log = session->log,
                            .job = &replay->job,
                            .plan = &replay->plan};
    TrainEngine *engine = &loop->engine;
    *action = ACTION_CONTINUE;
    if (replay->start.progress.step >= last)
        return true;
    /* The engine allows for one more step within the curriculum stage, in case the replay has to look ahead. */
    int64_t end = curriculum_ends_stage(curriculum, last) ? last : last + 1;
    if (!start_check(replay, error) || !train_engine_open(pool, context, &replay->start, end, engine, error)) {
        const TrainCheckpoint *start = replay->start.checkpoint;
        if (start && world_max(session->world, path_is_absent(start->stored.folder)))
            return FAIL_INPUT(error, "%s was pruned before it could be read; start from a later checkpoint",
                              start->stored.folder);
        *action = ACTION_STOP;
        replay_conclude(replay, OUTCOME_UNVERIFIABLE, replay->start.progress.step + 1, CAUSE_CHECKPOINT,
                        error->message);
        return start && error->kind == ERROR_INPUT;
    }
    engine->sample_hooks = replay_samples_hooks(loop->samples);
    if (engine->progress.started_from)
        replay->first_fingerprint =
            pool_format(replay->pool, "%s", text_at(engine->progress.started_from, "fingerprint"));
    while (*action == ACTION_CONTINUE && engine->progress.step < last)
        if (!step_replay(loop, action, error))
            return false;
    return true;
}

static void checked_assets_release(void *replay)
{
    json_decref(((Replay *)replay)->checked_assets);
}

bool replay_loop_run(Replay *replay, Error *error)
{
    const World *world = replay->session->world;
    ReplayLoop *loop = POOL_NEW(replay->pool, ReplayLoop, 1);
    *loop = (ReplayLoop){.replay = replay, .is_rank_zero = world->rank == 0, .start_time = clock_seconds()};
    loop->skipped_sources = POOL_NEW(replay->pool, bool, replay->job.recipe.data.names.count);
    loop->samples = replay_samples_open(replay);
    pool_defer(replay->pool, checked_assets_release, replay);
    bool starts = !loop->is_rank_zero ||
                  !metrics_reader_open(replay->pool, replay->run.metrics_path, &loop->metrics, &loop->metrics_error) ||
                  fingerprint_check(loop, replay->start.progress.step);
    LoopAction action = world_min(world, starts) ? ACTION_REPLAN : ACTION_STOP;
    while (action == ACTION_REPLAN) {
        Pool pool = {0};
        bool ok = plan_run(&pool, loop, &action, error);
        pool_free(&pool);
        if (ok && action == ACTION_REPLAN)
            ok = replay_target_start_at(replay, run_reader_at(&replay->run, loop->engine.progress.step), error) &&
                 replay_layout_plan(replay, error);
        if (!ok)
            return false;
    }
    int64_t steps = curriculum_steps(&replay->job.recipe.curriculum);
    if (action == ACTION_CONTINUE && steps < replay->last_step)
        replay_conclude(replay, OUTCOME_DIFFERS, steps + 1, CAUSE_RECIPE, "the recipe ends before that step");
    replay->result.outcome = (ReplayOutcome)world_max(world, replay->result.outcome);
    return true;
}
