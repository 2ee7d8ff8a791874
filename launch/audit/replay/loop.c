#include "launch/audit/replay/replay.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"
#include "models/training/logging/metrics.h"

/* What rank 0, which alone reads the metrics, tells the others after a step. */
typedef enum {
    ORDER_GO_ON,
    ORDER_PLAN_AGAIN, /* from this step's checkpoint */
    ORDER_LOOK_AHEAD,
    ORDER_STOP,
} Order;

typedef struct {
    Replay *replay;
    bool leads;
    MetricsReader lines;
    Error unread; /* why they cannot be opened */
    TrainEngine learner;
    StepValidation evaluation; /* of the present step */
    bool *left_out;            /* of that, for each source */
    double began;
} Course;

void replay_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, ReplayCause cause, const char *reason)
{
    ReplayResult *finding = &replay->result;
    finding->outcome = outcome;
    finding->step = step;
    finding->cause = cause;
    POOL_APPEND(replay->pool, finding->reasons.items, finding->reasons.count, pool_format(replay->pool, "%s", reason));
}

static json_t *line_find(Course *course, int64_t step)
{
    bool found = course->lines.file && metrics_reader_seek(&course->lines, step) && course->lines.step == step;
    return found ? course->lines.line : NULL;
}

static bool fingerprint_judge(Course *course, int64_t step)
{
    Replay *replay = course->replay;
    const RunCheckpoint *saved = run_reader_at(&replay->run, step);
    const json_t *line = saved ? line_find(course, step) : NULL;
    if (!line || strcmp(text_at(saved->manifest, "fingerprint"), text_at(line, "fingerprint")) == 0)
        return true;
    replay_conclude(replay, OUTCOME_DIFFERS, step, CAUSE_CHECKPOINT,
                    pool_format(replay->pool, "%s has the fingerprint %s, and the metrics have %s for that step",
                                saved->folder, text_at(saved->manifest, "fingerprint"), text_at(line, "fingerprint")));
    return false;
}

/* Of a number, or the worst of an object's. It is not a number if either side lacks one. */
static double relative_error(const json_t *recorded, const json_t *replayed, const char *key)
{
    const json_t *earlier = json_object_get(recorded, key);
    json_t *later = json_object_get(replayed, key);
    if (!json_is_object(later) || json_object_size(earlier) != json_object_size(later)) {
        double a = number_at(recorded, key);
        double b = number_at(replayed, key);
        return a == b ? 0.0 : fabs(a - b) / fmax(fabs(a), fabs(b));
    }
    double worst = 0.0;
    const char *member = NULL;
    json_t *value = NULL;
    json_object_foreach (later, member, value) {
        double error = relative_error(earlier, later, member);
        worst = isnan(error) || error > worst ? error : worst;
    }
    return worst;
}

/* The keys that other roundings do not excuse. */
static StringList keys_beyond_tolerance(Pool *pool, Replay *replay, StringList keys, const json_t *recorded,
                                        const json_t *replayed)
{
    StringList beyond = {0};
    double worst = replay->result.worst_error;
    for (int i = 0; i < keys.count; i++) {
        const char *key = keys.items[i];
        bool rounds = strcmp(key, "loss") == 0 || strcmp(key, "grad_norm") == 0 || strcmp(key, "val_loss") == 0 ||
                      strcmp(key, "val_losses") == 0;
        bool both_diverged = strcmp(key, "diverged") == 0 && text_at(recorded, key)[0] && text_at(replayed, key)[0];
        if (rounds && relative_error(recorded, replayed, key) <= replay->settings->tolerance)
            worst = fmax(worst, relative_error(recorded, replayed, key));
        else if (!both_diverged && strcmp(key, "fingerprint") != 0)
            POOL_APPEND(pool, beyond.items, beyond.count, key);
    }
    if (!beyond.count) {
        replay->result.worst_error = worst;
        replay->result.outcome = OUTCOME_WITHIN_TOLERANCE;
    }
    return beyond;
}

/* Where it is not known how the run evaluated, a validation loss that is not the same is left unchecked. */
static StringList keys_find(Pool *pool, Course *course, int64_t step, const json_t *replayed)
{
    Replay *replay = course->replay;
    StepValidation evaluation = course->evaluation;
    const json_t *recorded = course->lines.line;
    bool complete = json_object_get(lineage_span_at_step(&replay->run, step), "validation") != NULL;
    bool was_evaluated = json_object_get(recorded, "val_loss") || json_object_get(recorded, "val_losses");
    StringList keys =
        metrics_differing_keys(pool, recorded, replayed,
                               evaluation.is_due || was_evaluated ? VALIDATION_REQUIRED : VALIDATION_IGNORED, complete);
    replay->result.has_other_held_out_data = evaluation.has_other_data;
    if (evaluation.is_binding)
        return keys;
    StringList others = metrics_differing_keys(pool, recorded, replayed, VALIDATION_IGNORED, complete);
    StepList *unchecked = &replay->result.without_validation;
    if (others.count < keys.count)
        POOL_APPEND(replay->pool, unchecked->items, unchecked->count, step);
    return others;
}

/* Once a step has had other roundings, the state is another, and no later step can be expected to have the same bits.
 */
static bool line_judge(Course *course, int64_t step, json_t *replayed)
{
    Replay *replay = course->replay;
    ReplayResult *finding = &replay->result;
    json_t *recorded = course->lines.line;
    Pool pool = {0};
    StringList keys = keys_find(&pool, course, step, replayed);
    bool reproduced = !json_object_get(replayed, "diverged") &&
                      strcmp(text_at(recorded, "fingerprint"), text_at(replayed, "fingerprint")) == 0;
    if (keys.count && !reproduced && (finding->outcome != OUTCOME_IDENTICAL || !replay_layout_is_bitwise(replay, step)))
        keys = keys_beyond_tolerance(&pool, replay, keys, recorded, replayed);
    for (int i = 0; i < keys.count; i++)
        POOL_APPEND(replay->pool, finding->keys.items, finding->keys.count, keys.items[i]);
    pool_free(&pool);
    if (!keys.count)
        return true;
    finding->outcome = OUTCOME_DIFFERS;
    finding->step = step;
    finding->recorded = json_own(replay->pool, json_incref(recorded));
    finding->replayed = json_own(replay->pool, json_incref(replayed));
    replay_find_causes(replay);
    return false;
}

static Order step_judge(Course *course, const StepMetrics *record)
{
    Replay *replay = course->replay;
    ReplayResult *finding = &replay->result;
    int64_t step = record->step;
    json_t *replayed = train_metrics_line(record);
    bool agrees = line_judge(course, step, replayed);
    json_decref(replayed);
    if (!agrees) {
        bool only_state = finding->keys.count == 1 && strcmp(finding->keys.items[0], "fingerprint") == 0;
        bool more = step < course->learner.last_step && line_find(course, step + 1);
        return !finding->cause && only_state && more ? ORDER_LOOK_AHEAD : ORDER_STOP;
    }
    if (!fingerprint_judge(course, step))
        return ORDER_STOP;
    finding->agreeing_steps++;
    finding->identical_steps += finding->outcome == OUTCOME_IDENTICAL;
    double each = (clock_seconds() - course->began) / (double)finding->agreeing_steps;
    if (clock_seconds() - course->began > 2.0)
        log_progress(replay->session->log, false, "step %lld of %lld agrees  %s left", (long long)step,
                     (long long)replay->last_step,
                     number_format_duration(each * (double)(replay->last_step - step)).text);
    bool may_move = step < min_i64(replay->last_step, course->learner.last_step) &&
                    finding->outcome == OUTCOME_IDENTICAL && run_reader_at(&replay->run, step);
    return may_move && replay_layout_should_change(replay, step + 1) ? ORDER_PLAN_AGAIN : ORDER_GO_ON;
}

/* A wrong state stays wrong, so a fingerprint that is right again one step later had been edited. */
static bool course_look_ahead(Course *course, Error *error)
{
    Replay *replay = course->replay;
    StepMetrics record;
    if (!replay_train_step(replay, &course->learner, (StepValidation){0}, NULL, &record, error))
        return false;
    if (course->leads &&
        strcmp(text_at(course->lines.line, "fingerprint"), fingerprint_text(record.result.fingerprint).text) == 0)
        replay_conclude(replay, OUTCOME_DIFFERS, record.step - 1, CAUSE_METRICS,
                        "the next step has the recorded fingerprint again, so this line of the metrics was changed");
    return true;
}

/* Collective. After other roundings the state is another, so its tensors cannot be compared. */
static Order checkpoint_judge(Course *course, const RunCheckpoint *saved, Order order)
{
    Replay *replay = course->replay;
    int pruned = replay->result.pruned.count;
    bool is_identical = world_max(replay->session->world, replay->result.outcome) == OUTCOME_IDENTICAL;
    if (!replay_compare_checkpoint(replay, &course->learner, saved, is_identical))
        return ORDER_STOP;
    return replay->result.pruned.count > pruned ? ORDER_GO_ON : order;
}

static bool step_replay(Course *course, Order *order, Error *error)
{
    Replay *replay = course->replay;
    const World *world = replay->session->world;
    int64_t step = course->learner.progress.step + 1;
    const json_t *line = line_find(course, step);
    *order = ORDER_STOP;
    if (!world_max(world, line != NULL)) {
        replay_conclude(replay, OUTCOME_UNVERIFIABLE, step, CAUSE_METRICS,
                        course->unread.kind ? course->unread.message
                                            : pool_format(replay->pool, "%s has no sound line for that step",
                                                          replay->run.metrics_path));
        return true;
    }
    if (course->leads)
        course->evaluation = replay_validation_choose(replay, step, line, course->left_out);
    world_broadcast(world, 0, &course->evaluation, sizeof course->evaluation);
    world_broadcast(world, 0, course->left_out, replay->job.recipe.data.names.count * (int64_t)sizeof(bool));
    StepMetrics record;
    if (!replay_train_step(replay, &course->learner, course->evaluation, course->left_out, &record, error))
        return false;
    *order = (Order)world_max(world, course->leads ? step_judge(course, &record) : ORDER_GO_ON);
    const RunCheckpoint *saved = run_reader_listed(&replay->run, step);
    if (saved && *order <= ORDER_PLAN_AGAIN)
        *order = checkpoint_judge(course, saved, *order);
    return *order != ORDER_LOOK_AHEAD || course_look_ahead(course, error);
}

/* Collective. The learner checks the rest of the checkpoint as it loads it. */
static bool start_check(const Replay *replay, Error *error)
{
    const TrainCheckpoint *snapshot = replay->start.checkpoint;
    return world_all_ok(replay->session->world, !snapshot || checkpoint_verify_manifest(&snapshot->stored, error),
                        error);
}

/* The steps that one plan serves. */
static bool leg_run(Pool *pool, Course *course, Order *order, Error *error)
{
    Replay *replay = course->replay;
    const Session *session = replay->session;
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    TrainContext lesson = {.world = session->world,
                           .backend = session->backend,
                           .log = session->log,
                           .job = &replay->job,
                           .plan = &replay->plan};
    TrainEngine *learner = &course->learner;
    *order = ORDER_GO_ON;
    if (replay->start.progress.step >= last)
        return true;
    int64_t end = last + !curriculum_ends_stage(curriculum, last);
    if (!start_check(replay, error) || !train_engine_open(pool, lesson, &replay->start, end, learner, error)) {
        const TrainCheckpoint *snapshot = replay->start.checkpoint;
        if (snapshot && world_max(session->world, path_is_absent(snapshot->stored.folder)))
            return FAIL_INPUT(error, "%s was pruned before it could be read; start from a later checkpoint",
                              snapshot->stored.folder);
        *order = ORDER_STOP;
        replay_conclude(replay, OUTCOME_UNVERIFIABLE, replay->start.progress.step + 1, CAUSE_CHECKPOINT,
                        error->message);
        return snapshot && error->kind == ERROR_INPUT;
    }
    if (learner->progress.started_from)
        replay->first_fingerprint =
            pool_format(replay->pool, "%s", text_at(learner->progress.started_from, "fingerprint"));
    while (*order == ORDER_GO_ON && learner->progress.step < last)
        if (!step_replay(course, order, error))
            return false;
    return true;
}

static void assets_forget(void *replay)
{
    json_decref(((Replay *)replay)->checked_assets);
}

bool replay_loop_run(Replay *replay, Error *error)
{
    const World *world = replay->session->world;
    Course *course = POOL_NEW(replay->pool, Course, 1);
    *course = (Course){.replay = replay, .leads = world->rank == 0, .began = clock_seconds()};
    course->left_out = POOL_NEW(replay->pool, bool, replay->job.recipe.data.names.count);
    pool_defer(replay->pool, assets_forget, replay);
    bool starts = !course->leads ||
                  !metrics_reader_open(replay->pool, replay->run.metrics_path, &course->lines, &course->unread) ||
                  fingerprint_judge(course, replay->start.progress.step);
    Order order = world_min(world, starts) ? ORDER_PLAN_AGAIN : ORDER_STOP;
    while (order == ORDER_PLAN_AGAIN) {
        Pool pool = {0};
        bool ok = leg_run(&pool, course, &order, error);
        pool_free(&pool);
        if (ok && order == ORDER_PLAN_AGAIN)
            ok = replay_target_start_at(replay, run_reader_at(&replay->run, course->learner.progress.step), error) &&
                 replay_layout_plan(replay, error);
        if (!ok)
            return false;
    }
    int64_t steps = curriculum_steps(&replay->job.recipe.curriculum);
    if (order == ORDER_GO_ON && steps < replay->last_step)
        replay_conclude(replay, OUTCOME_DIFFERS, steps + 1, CAUSE_RECIPE, "the recipe ends before that step");
    replay->result.outcome = (ReplayOutcome)world_max(world, replay->result.outcome);
    return true;
}
