#include "launch/audit/replay/replay.h"

#include <math.h>
#include <string.h>

#include "core/json.h"
#include "models/training/metrics.h"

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
    Lines lines;
    Error unread; /* why they cannot be opened */
    Learner learner;
    StepEvaluation evaluation; /* of the present step */
    bool *left_out;            /* of that, for each source */
    double began;
} Course;

void finding_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, Cause cause, const char *reason)
{
    Finding *finding = &replay->finding;
    finding->outcome = outcome;
    finding->step = step;
    finding->cause = cause;
    POOL_APPEND(replay->pool, finding->reasons.items, finding->reasons.count, pool_format(replay->pool, "%s", reason));
}

static json_t *line_find(Course *course, int64_t step)
{
    bool found = course->lines.file && lines_reach(&course->lines, step) && course->lines.step == step;
    return found ? course->lines.line : NULL;
}

static bool fingerprint_judge(Course *course, int64_t step)
{
    Replay *replay = course->replay;
    const Saved *saved = dossier_at(&replay->dossier, step);
    const json_t *line = saved ? line_find(course, step) : NULL;
    if (!line || strcmp(text_at(saved->manifest, "fingerprint"), text_at(line, "fingerprint")) == 0)
        return true;
    finding_conclude(replay, OUTCOME_DIFFERS, step, CAUSE_CHECKPOINT,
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
static Names keys_beyond_tolerance(Pool *pool, Replay *replay, Names keys, const json_t *recorded,
                                   const json_t *replayed)
{
    Names beyond = {0};
    double worst = replay->finding.worst_error;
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
        replay->finding.worst_error = worst;
        replay->finding.outcome = OUTCOME_WITHIN_TOLERANCE;
    }
    return beyond;
}

/* Where it is not known how the run evaluated, a validation loss that is not the same is left unchecked. */
static Names keys_find(Pool *pool, Course *course, int64_t step, const json_t *replayed)
{
    Replay *replay = course->replay;
    StepEvaluation evaluation = course->evaluation;
    const json_t *recorded = course->lines.line;
    bool complete = json_object_get(dossier_stretch(&replay->dossier, step), "validation") != NULL;
    bool was_evaluated = json_object_get(recorded, "val_loss") || json_object_get(recorded, "val_losses");
    Names keys =
        lines_disagreement(pool, recorded, replayed,
                           evaluation.is_due || was_evaluated ? VALIDATION_REQUIRED : VALIDATION_IGNORED, complete);
    replay->finding.has_other_held_out_data = evaluation.has_other_data;
    if (evaluation.is_binding)
        return keys;
    Names others = lines_disagreement(pool, recorded, replayed, VALIDATION_IGNORED, complete);
    StepList *unchecked = &replay->finding.without_validation;
    if (others.count < keys.count)
        POOL_APPEND(replay->pool, unchecked->items, unchecked->count, step);
    return others;
}

/* Once a step has had other roundings, the state is another, and no later step can be expected to have the same bits.
 */
static bool line_judge(Course *course, int64_t step, json_t *replayed)
{
    Replay *replay = course->replay;
    Finding *finding = &replay->finding;
    json_t *recorded = course->lines.line;
    Pool pool = {0};
    Names keys = keys_find(&pool, course, step, replayed);
    bool reproduced = !json_object_get(replayed, "diverged") &&
                      strcmp(text_at(recorded, "fingerprint"), text_at(replayed, "fingerprint")) == 0;
    if (keys.count && !reproduced && (finding->outcome != OUTCOME_IDENTICAL || !layout_reproduces(replay, step)))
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
    causes_find(replay);
    return false;
}

static Order step_judge(Course *course, const StepRecord *record)
{
    Replay *replay = course->replay;
    Finding *finding = &replay->finding;
    int64_t step = record->step;
    json_t *replayed = metrics_line(record);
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
                     (long long)replay->last_step, number_as_duration(each * (double)(replay->last_step - step)).text);
    bool may_move = step < min_i64(replay->last_step, course->learner.last_step) &&
                    finding->outcome == OUTCOME_IDENTICAL && dossier_at(&replay->dossier, step);
    return may_move && layout_should_change(replay, step + 1) ? ORDER_PLAN_AGAIN : ORDER_GO_ON;
}

/* A wrong state stays wrong, so a fingerprint that is right again one step later had been edited. */
static bool course_look_ahead(Course *course, Error *error)
{
    Replay *replay = course->replay;
    StepRecord record;
    if (!evaluation_step(replay, &course->learner, (StepEvaluation){0}, NULL, &record, error))
        return false;
    if (course->leads &&
        strcmp(text_at(course->lines.line, "fingerprint"), fingerprint_text(record.result.fingerprint).text) == 0)
        finding_conclude(replay, OUTCOME_DIFFERS, record.step - 1, CAUSE_METRICS,
                         "the next step has the recorded fingerprint again, so this line of the metrics was changed");
    return true;
}

/* Collective. After other roundings the state is another, so its tensors cannot be compared. */
static Order checkpoint_judge(Course *course, const Saved *saved, Order order)
{
    Replay *replay = course->replay;
    int pruned = replay->finding.pruned.count;
    bool is_identical = world_max(replay->session->world, replay->finding.outcome) == OUTCOME_IDENTICAL;
    if (!checkpoint_compare(replay, &course->learner, saved, is_identical))
        return ORDER_STOP;
    return replay->finding.pruned.count > pruned ? ORDER_GO_ON : order;
}

static bool step_replay(Course *course, Order *order, Error *error)
{
    Replay *replay = course->replay;
    const World *world = replay->session->world;
    int64_t step = course->learner.progress.step + 1;
    const json_t *line = line_find(course, step);
    *order = ORDER_STOP;
    if (!world_max(world, line != NULL)) {
        finding_conclude(replay, OUTCOME_UNVERIFIABLE, step, CAUSE_METRICS,
                         course->unread.kind ? course->unread.message
                                             : pool_format(replay->pool, "%s has no sound line for that step",
                                                           replay->dossier.metrics));
        return true;
    }
    if (course->leads)
        course->evaluation = evaluation_choose(replay, step, line, course->left_out);
    world_broadcast(world, 0, &course->evaluation, sizeof course->evaluation);
    world_broadcast(world, 0, course->left_out, replay->job.recipe.data.names.count * (int64_t)sizeof(bool));
    StepRecord record;
    if (!evaluation_step(replay, &course->learner, course->evaluation, course->left_out, &record, error))
        return false;
    *order = (Order)world_max(world, course->leads ? step_judge(course, &record) : ORDER_GO_ON);
    const Saved *saved = dossier_listed(&replay->dossier, step);
    if (saved && *order <= ORDER_PLAN_AGAIN)
        *order = checkpoint_judge(course, saved, *order);
    return *order != ORDER_LOOK_AHEAD || course_look_ahead(course, error);
}

/* Collective. The learner checks the rest of the checkpoint as it loads it. */
static bool start_check(const Replay *replay, Error *error)
{
    const Snapshot *snapshot = replay->start.snapshot;
    return world_agree(replay->session->world, !snapshot || checkpoint_verify_manifest(&snapshot->checkpoint, error),
                       error);
}

/* The steps that one plan serves. */
static bool leg_run(Pool *pool, Course *course, Order *order, Error *error)
{
    Replay *replay = course->replay;
    const Session *session = replay->session;
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    Lesson lesson = {session->world, session->backend, session->log, &replay->job, &replay->plan};
    Learner *learner = &course->learner;
    *order = ORDER_GO_ON;
    if (replay->start.progress.step >= last)
        return true;
    int64_t end = last + !curriculum_ends_stage(curriculum, last);
    if (!start_check(replay, error) || !learner_open(pool, lesson, &replay->start, end, learner, error)) {
        const Snapshot *snapshot = replay->start.snapshot;
        if (snapshot && world_max(session->world, path_is_absent(snapshot->checkpoint.folder)))
            return FAIL_INPUT(error, "%s was pruned before it could be read; start from a later checkpoint",
                              snapshot->checkpoint.folder);
        *order = ORDER_STOP;
        finding_conclude(replay, OUTCOME_UNVERIFIABLE, replay->start.progress.step + 1, CAUSE_CHECKPOINT,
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
    json_decref(((Replay *)replay)->sound_assets);
}

bool course_run(Replay *replay, Error *error)
{
    const World *world = replay->session->world;
    Course *course = POOL_NEW(replay->pool, Course, 1);
    *course = (Course){replay, world->rank == 0, .began = clock_seconds()};
    course->left_out = POOL_NEW(replay->pool, bool, replay->job.recipe.data.names.count);
    pool_defer(replay->pool, assets_forget, replay);
    bool starts = !course->leads ||
                  !lines_open(replay->pool, replay->dossier.metrics, &course->lines, &course->unread) ||
                  fingerprint_judge(course, replay->start.progress.step);
    Order order = world_min(world, starts) ? ORDER_PLAN_AGAIN : ORDER_STOP;
    while (order == ORDER_PLAN_AGAIN) {
        Pool pool = {0};
        bool ok = leg_run(&pool, course, &order, error);
        pool_free(&pool);
        if (ok && order == ORDER_PLAN_AGAIN)
            ok = subject_start_at(replay, dossier_at(&replay->dossier, course->learner.progress.step), error) &&
                 layout_plan(replay, error);
        if (!ok)
            return false;
    }
    int64_t steps = curriculum_steps(&replay->job.recipe.curriculum);
    if (order == ORDER_GO_ON && steps < replay->last_step)
        finding_conclude(replay, OUTCOME_DIFFERS, steps + 1, CAUSE_RECIPE, "the recipe ends before that step");
    replay->finding.outcome = (ReplayOutcome)world_max(world, replay->finding.outcome);
    return true;
}
