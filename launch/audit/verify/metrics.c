#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/config/json.h"
#include "core/io/folder_lock.h"
#include "launch/audit/common/output.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/metrics_reader.h"
#include "launch/audit/run_reader/recorded_job.h"

/* One key's faults in consecutive steps are listed as one. */
typedef struct {
    const char *key;
    int64_t first, last;
    int64_t number; /* of the first line */
    char detail[512];
} Streak;

enum { STREAK_STEP, STREAK_RATE, STREAK_TOKENS, STREAK_TOTAL, STREAK_FORM, STREAKS };

typedef struct {
    Verifier *inspection;
    const RunReader *dossier;
    MetricsReader lines;
    Sha256 hash;
    const Curriculum *saved_plan, *latest_plan; /* the newest checkpoint's and the resolved recipe's, or NULL */
    int64_t last_saved;
    int64_t fork_step; /* 0 if it is no fork, and -1 if that is not known */
    int64_t step;      /* of the last line */
    int64_t updates;   /* so far, or -1 where that is not known */
    int64_t vouched;   /* the last step of the lines that a digest has confirmed */
    bool digest_failed;
    int64_t unsaved_end; /* the first end of a stage after the newest checkpoint, or 0 */
    bool last_diverged;
    const RunCheckpoint *next, *next_child;
    Streak streaks[STREAKS];
} Perusal;

static void streak_end(Perusal *perusal, Streak *streak)
{
    if (!streak->first)
        return;
    Pool pool = {0};
    const char *path = perusal->lines.path;
    verifier_add_fault(
        perusal->inspection,
        (VerifyFault){.file = path, .key = streak->key, .step = streak->first, .last_step = streak->last},
        "%s:%lld: %s of step %lld %s%s", path, (long long)streak->number, streak->key, (long long)streak->first,
        streak->detail,
        streak->last > streak->first
            ? pool_format(&pool, "; likewise %s", steps_text(&pool, streak->first + 1, streak->last))
            : "");
    pool_free(&pool);
    streak->first = 0;
}

static void streak_extend(Perusal *perusal, int kind, const char *key, const char *detail)
{
    Streak *streak = &perusal->streaks[kind];
    int64_t step = perusal->lines.step;
    if (streak->first && (streak->last != step - 1 || streak->key != key))
        streak_end(perusal, streak);
    if (!streak->first) {
        *streak = (Streak){.key = key, .first = step, .number = perusal->lines.line_number};
        snprintf(streak->detail, sizeof streak->detail, "%s", detail);
    }
    streak->last = step;
}

static void planned_check(Perusal *perusal, int kind, const char *key, json_t *planned)
{
    Pool pool = {0};
    const json_t *found = json_object_get(perusal->lines.line, key);
    if (!json_values_agree(found, json_own(&pool, planned)))
        streak_extend(perusal, kind, key,
                      pool_format(&pool, "is %s, and the recipe gives %s", json_value_text(&pool, found),
                                  json_value_text(&pool, planned)));
    pool_free(&pool);
}

static void schedule_check(Perusal *perusal)
{
    int64_t step = perusal->lines.step;
    const Curriculum *curriculum = step <= perusal->last_saved ? perusal->saved_plan : perusal->latest_plan;
    if (!curriculum)
        return;
    if (step > curriculum_steps(curriculum)) {
        streak_extend(perusal, STREAK_STEP, "step", "lies beyond the recipe's last");
        return;
    }
    CurriculumPosition place = curriculum_locate(curriculum, step);
    const CurriculumStage *stage = &curriculum->stages[place.stage];
    planned_check(perusal, STREAK_RATE, "lr", json_real_or_null(curriculum_stage_lr(stage, place.step)));
    planned_check(perusal, STREAK_TOKENS, "tokens", json_integer(stage->batch_size * stage->sequence_length));
    planned_check(perusal, STREAK_TOTAL, "total_tokens", json_integer(curriculum_tokens(curriculum, step)));
}

static void form_check(Perusal *perusal)
{
    static const struct {
        const char *key;
        size_t digits; /* hexadecimal ones; 0 for a number or null */
    } forms[] = {{"loss"}, {"grad_norm"}, {"seconds"}, {"batch_digest", 64}, {"fingerprint", 16}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const json_t *value = json_object_get(perusal->lines.line, forms[i].key);
        size_t digits = forms[i].digits;
        bool sound = digits ? json_string_length(value) == digits &&
                                  strspn(json_string_value(value), "0123456789abcdef") == digits
                            : json_is_number(value) || json_is_null(value);
        if (!sound)
            streak_extend(perusal, STREAK_FORM, forms[i].key, value ? "is malformed" : "is missing");
    }
}

static void gap_report(Perusal *perusal, int64_t last)
{
    Pool pool = {0};
    const char *path = perusal->dossier->metrics_path;
    verifier_add_fault(perusal->inspection,
                       (VerifyFault){.file = path, .key = "step", .step = perusal->step + 1, .last_step = last},
                       "%s has no line for %s", path, steps_text(&pool, perusal->step + 1, last));
    pool_free(&pool);
}

static void order_check(Perusal *perusal)
{
    const MetricsReader *lines = &perusal->lines;
    bool begins_fork = !perusal->step && (perusal->fork_step < 0 || lines->step == perusal->fork_step + 1);
    if (begins_fork)
        perusal->vouched = perusal->step = lines->step - 1;
    if (lines->step > perusal->step + 1)
        gap_report(perusal, lines->step - 1);
    else if (lines->step <= perusal->step)
        verifier_add_fault(perusal->inspection, (VerifyFault){lines->path, "step", lines->step},
                           "%s:%lld: step %lld follows step %lld", lines->path, (long long)lines->line_number,
                           (long long)lines->step, (long long)perusal->step);
    if (lines->step != perusal->step + 1)
        perusal->updates = -1;
    else if (perusal->updates >= 0)
        perusal->updates += !json_object_get(lines->line, "diverged");
    perusal->step = lines->step;
}

static void fingerprint_check(Perusal *perusal, const json_t *claim, const char *folder, const char *role)
{
    const MetricsReader *lines = &perusal->lines;
    const char *found = text_at(lines->line, "fingerprint");
    if (strcmp(found, text_at(claim, "fingerprint")) != 0)
        verifier_add_fault(perusal->inspection, (VerifyFault){lines->path, "fingerprint", lines->step},
                           "%s:%lld: fingerprint of step %lld is %s, and %s has %s%s", lines->path,
                           (long long)lines->line_number, (long long)lines->step, found, folder,
                           text_at(claim, "fingerprint"), role);
}

/* Each digest covers the file from its start, so those after one that fails add nothing. */
static void digest_check(Perusal *perusal, const RunCheckpoint *saved)
{
    const char *claimed = text_at(saved->manifest, "metrics_sha256");
    const char *path = perusal->lines.path;
    bool agrees = strcmp(sha256_peek(&perusal->hash).hex, claimed) == 0;
    if (!agrees && !perusal->digest_failed)
        verifier_add_fault(
            perusal->inspection,
            (VerifyFault){
                .file = path, .key = "metrics_sha256", .step = perusal->vouched + 1, .last_step = saved->step},
            "%s differs from the metrics_sha256 of %s, within %s; a replay of those names an edited step", path,
            saved->folder, steps_text(perusal->inspection->pool, perusal->vouched + 1, saved->step));
    perusal->digest_failed = !agrees;
    perusal->vouched = saved->step;
}

static void checkpoints_check(Perusal *perusal)
{
    int64_t step = perusal->lines.step;
    const RunCheckpoint *end = perusal->dossier->checkpoints + perusal->dossier->count;
    for (; perusal->next_child < end && run_checkpoint_parent_step(perusal->next_child) <= step; perusal->next_child++)
        if (run_checkpoint_parent_step(perusal->next_child) == step)
            fingerprint_check(perusal, json_object_get(perusal->next_child->manifest, "parent"),
                              perusal->next_child->folder, " for its parent");
    for (; perusal->next < end && perusal->next->step <= step; perusal->next++) {
        const RunCheckpoint *saved = perusal->next;
        if (saved->step != step || !saved->manifest)
            continue;
        fingerprint_check(perusal, saved->manifest, saved->folder, "");
        digest_check(perusal, saved);
        if (perusal->updates < 0)
            perusal->updates = saved->train.optimizer_steps;
        else if (perusal->updates != saved->train.optimizer_steps)
            verifier_add_manifest_fault(perusal->inspection, saved, "updates", "is %lld, and the metrics count %lld",
                                        (long long)saved->train.optimizer_steps, (long long)perusal->updates);
    }
}

static void line_check(Perusal *perusal)
{
    const MetricsReader *lines = &perusal->lines;
    if (!lines->line && lines->is_truncated && perusal->step >= perusal->last_saved) {
        verifier_add_note(perusal->inspection, "%s ends within a line, as it may while the run goes on", lines->path);
    } else if (!lines->line) {
        verifier_add_fault(perusal->inspection, (VerifyFault){lines->path}, "%s:%lld is not a step's JSON", lines->path,
                           (long long)lines->line_number);
    } else {
        perusal->inspection->steps++;
        order_check(perusal);
        form_check(perusal);
        schedule_check(perusal);
        checkpoints_check(perusal);
        perusal->last_diverged = json_object_get(lines->line, "diverged") != NULL;
        if (!perusal->unsaved_end && lines->step > perusal->last_saved && perusal->latest_plan &&
            curriculum_ends_stage(perusal->latest_plan, lines->step))
            perusal->unsaved_end = lines->step;
    }
}

/* Recipes that cannot be read have their faults already. */
static void plans_find(Perusal *perusal)
{
    Pool *pool = perusal->inspection->pool;
    const RunCheckpoint *newest = run_reader_latest(perusal->dossier);
    TrainJob *jobs = POOL_NEW(pool, TrainJob, 2);
    Error reported;
    if (newest && recorded_job_from_checkpoint(pool, newest, &jobs[0], &reported))
        perusal->saved_plan = &jobs[0].recipe.curriculum;
    if (recorded_job_from_run(pool, perusal->dossier, &jobs[1], &reported))
        perusal->latest_plan = &jobs[1].recipe.curriculum;
    perusal->last_saved = newest ? newest->step : 0;
    perusal->fork_step = newest ? max_i64(0, count_at(json_object_get(newest->manifest, "forked_from"), "step"))
                                : -(jobs[1].recipe.fork != NULL);
    perusal->updates = perusal->fork_step ? -1 : 0;
}

/* Whether the run has a checkpoint of that step or a later one by now, or a job, alive or killed, had yet to save its
 * last line. The lease is looked for first, since a job gives that up last. */
static bool save_is_accounted_for(const Perusal *perusal)
{
    Pool pool = {0};
    CheckpointList list;
    Error unlisted;
    const char *run = perusal->dossier->path;
    bool found = (perusal->step == perusal->unsaved_end && path_exists(path_join(&pool, run, LEASE_FILE))) ||
                 path_exists(run_checkpoint_path(&pool, run, perusal->unsaved_end)) ||
                 (run_list_checkpoints(&pool, run, &list, &unlisted) &&
                  ((list.count && list.steps[list.count - 1] >= perusal->unsaved_end) ||
                   (list.partial.count && perusal->step == perusal->unsaved_end)));
    pool_free(&pool);
    return found;
}

/* Training goes past a stage's end only once that is saved, and never prunes it. A run that failed or was killed at
 * such an end has no checkpoint there either, but then it has not finished. */
static void saves_check(Perusal *perusal)
{
    int64_t step = perusal->unsaved_end;
    bool stops_there = perusal->step == step;
    if (!step || (stops_there && (perusal->last_diverged || step < curriculum_steps(perusal->latest_plan))) ||
        save_is_accounted_for(perusal))
        return;
    const char *folder = run_checkpoint_path(perusal->inspection->pool, perusal->dossier->path, step);
    verifier_add_fault(
        perusal->inspection, (VerifyFault){.file = folder, .step = step},
        "%s is missing, though the metrics reach step %lld and training always saves at the end of a stage", folder,
        (long long)perusal->step);
}

/* A resume makes a new digest of whatever metrics it finds, and the checkpoints with the old one may be gone. */
static void lineage_check(Verifier *inspection)
{
    const RunCheckpoint *newest = run_reader_latest(inspection->run);
    const char *path = inspection->run->metrics_path;
    Range own = lineage_own_spans(newest);
    for (int64_t i = own.first; i < range_end(own); i++) {
        int64_t step = count_at(lineage_span(newest, i), "first_step") - 1;
        if (json_object_get(lineage_span(newest, i), "metrics_changed"))
            verifier_add_fault(inspection,
                               (VerifyFault){.file = path, .key = "metrics_changed", .step = 1, .last_step = step},
                               "%s had been changed when the run resumed after step %lld, as the lineage in %s records",
                               path, (long long)step, newest->folder);
    }
}

static void claims_add(const Perusal *perusal, bool is_sound)
{
    Verifier *inspection = perusal->inspection;
    Pool *pool = inspection->pool;
    int64_t first = perusal->step - inspection->steps + 1;
    if (is_sound && perusal->vouched >= first)
        coverage_add_proved(&inspection->coverage,
                            "the metrics of %s follow the recipe, and have the checkpoints' digests",
                            steps_text(pool, first, perusal->vouched));
    if (perusal->step > perusal->vouched) {
        const char *steps = steps_text(pool, perusal->vouched + 1, perusal->step);
        verifier_add_note(
            inspection, "no checkpoint has a digest of the metrics of %s; only a replay can check their losses", steps);
        coverage_add_unchecked(&inspection->coverage, "the losses of %s, which no checkpoint covers", steps);
    }
    int64_t planned = perusal->latest_plan ? curriculum_steps(perusal->latest_plan) : 0;
    if (perusal->step < planned)
        coverage_add_unchecked(&inspection->coverage, "%s of the recipe, which the run has not reached",
                               steps_text(pool, perusal->step + 1, planned));
}

void verify_metrics(Verifier *inspection)
{
    const RunReader *dossier = inspection->run;
    int64_t earlier_faults = inspection->fault_count;
    lineage_check(inspection);
    Perusal *perusal = POOL_NEW(inspection->pool, Perusal, 1);
    *perusal = (Perusal){
        .inspection = inspection, .dossier = dossier, .next = dossier->checkpoints, .next_child = dossier->checkpoints};
    Error error;
    if (!metrics_reader_open(inspection->pool, dossier->metrics_path, &perusal->lines, &error)) {
        verifier_add_fault(inspection, (VerifyFault){dossier->metrics_path}, "%s", error.message);
        return;
    }
    plans_find(perusal);
    perusal->hash = sha256_init();
    perusal->lines.hash = &perusal->hash;
    while (metrics_reader_next(&perusal->lines))
        line_check(perusal);
    sha256_final(&perusal->hash);
    for (int i = 0; i < STREAKS; i++)
        streak_end(perusal, &perusal->streaks[i]);
    if (perusal->step < perusal->last_saved)
        gap_report(perusal, perusal->last_saved);
    claims_add(perusal, inspection->fault_count == earlier_faults);
    saves_check(perusal);
    inspection->files++;
    inspection->bytes += path_size(dossier->metrics_path);
}
