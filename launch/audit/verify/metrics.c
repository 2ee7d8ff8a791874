/* Checks metrics.jsonl line by line: its order and form, the schedule in the recipe, and the checkpoints' digests of
 * it. */
#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/config/json.h"
#include "core/io/folder_lock.h"
#include "launch/audit/common/output.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/metrics_reader.h"
#include "launch/audit/run_reader/recorded_job.h"

/* Faults in one key on consecutive steps are listed as one. */
typedef struct {
    const char *key;
    int64_t first, last;
    int64_t line_number; /* of its first step */
    char detail[512];
} Streak;

#define MAX_TOTAL_TOKENS 4000000000000000000 /* as in a manifest */

enum { STREAK_STEP, STREAK_LR, STREAK_TOKENS, STREAK_TOTAL, STREAK_FORM, STREAK_COUNT };

typedef struct {
    Verifier *verifier;
    const RunReader *run;
    MetricsReader metrics;
    Sha256 hash;
    const Curriculum *saved_curriculum;    /* the latest checkpoint's, or NULL */
    const Curriculum *resolved_curriculum; /* the resolved recipe's, or NULL */
    int64_t last_saved;                    /* the latest checkpoint's step */
    int64_t fork_step;                     /* 0 if it is no fork, and -1 if that is not known */
    int64_t step;                          /* the last line's */
    int64_t updates;                       /* since the optimizer started afresh, or -1 where that is not known */
    int64_t post_training_tokens;          /* so far, or -1 likewise */
    int64_t last_confirmed;                /* the last step of the lines that a digest has confirmed */
    bool digest_failed;
    int64_t unsaved_end; /* the first end of a curriculum stage after the latest checkpoint, or 0 */
    bool last_diverged;
    /* The next checkpoint to check, and the next whose parent is to be checked. */
    const RunCheckpoint *next, *next_child;
    Streak streaks[STREAK_COUNT];
} MetricsCheck;

static void streak_end(MetricsCheck *check, Streak *streak)
{
    if (!streak->first)
        return;
    Pool pool = {0};
    const char *path = check->metrics.path;
    verifier_add_fault(
        check->verifier,
        (VerifyFault){.file = path, .key = streak->key, .step = streak->first, .last_step = streak->last},
        "%s:%lld: %s of step %lld %s%s", path, (long long)streak->line_number, streak->key, (long long)streak->first,
        streak->detail,
        streak->last > streak->first
            ? pool_format(&pool, "; likewise %s", steps_text(&pool, streak->first + 1, streak->last))
            : "");
    pool_free(&pool);
    streak->first = 0;
}

static void streak_extend(MetricsCheck *check, int kind, const char *key, const char *detail)
{
    Streak *streak = &check->streaks[kind];
    int64_t step = check->metrics.step;
    if (streak->first && (streak->last != step - 1 || streak->key != key))
        streak_end(check, streak);
    if (!streak->first) {
        *streak = (Streak){.key = key, .first = step, .line_number = check->metrics.line_number};
        snprintf(streak->detail, sizeof streak->detail, "%s", detail);
    }
    streak->last = step;
}

static void value_check(MetricsCheck *check, int kind, const char *key, json_t *expected)
{
    Pool pool = {0};
    const json_t *found = json_object_get(check->metrics.line, key);
    if (!json_values_agree(found, json_own(&pool, expected)))
        streak_extend(check, kind, key,
                      pool_format(&pool, "is %s, and the recipe gives %s", json_value_text(&pool, found),
                                  json_value_text(&pool, expected)));
    pool_free(&pool);
}

/* The recipe does not tell the tokens of a DPO or GRPO step, so only their sum is checked. */
static void tokens_check(MetricsCheck *check, const Curriculum *curriculum, const CurriculumStage *stage)
{
    const json_t *line = check->metrics.line;
    int64_t sft_tokens = curriculum_tokens(curriculum, check->metrics.step);
    int64_t *others = &check->post_training_tokens;
    bool is_sft = stage->objective.kind == OBJECTIVE_SFT;
    if (is_sft)
        value_check(check, STREAK_TOKENS, "tokens", json_integer(stage->batch_size * stage->sequence_length));
    if (*others < 0) {
        bool has_any = false;
        for (const CurriculumStage *earlier = curriculum->stages; earlier <= stage; earlier++)
            has_any |= earlier->objective.kind != OBJECTIVE_SFT;
        *others = has_any ? min_i64(MAX_TOTAL_TOKENS, max_i64(0, count_at(line, "total_tokens")) - sft_tokens) : 0;
    } else if (!is_sft) {
        *others += min_i64(max_i64(0, count_at(line, "tokens")), stage_max_tokens(stage));
    }
    value_check(check, STREAK_TOTAL, "total_tokens", json_integer(sft_tokens + *others));
}

static void schedule_check(MetricsCheck *check)
{
    int64_t step = check->metrics.step;
    const Curriculum *curriculum = step <= check->last_saved ? check->saved_curriculum : check->resolved_curriculum;
    if (!curriculum)
        return;
    if (step > curriculum_steps(curriculum)) {
        streak_extend(check, STREAK_STEP, "step", "lies beyond the recipe's last");
        return;
    }
    CurriculumPosition position = curriculum_locate(curriculum, step);
    const CurriculumStage *stage = &curriculum->stages[position.stage];
    value_check(check, STREAK_LR, "lr", json_real_or_null(curriculum_stage_lr(stage, position.step)));
    tokens_check(check, curriculum, stage);
}

static void form_check(MetricsCheck *check)
{
    static const struct {
        const char *key;
        size_t digits; /* hexadecimal ones; 0 for a number or null */
    } forms[] = {{"loss"}, {"grad_norm"}, {"seconds"}, {"batch_digest", 64}, {"fingerprint", 16}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const json_t *value = json_object_get(check->metrics.line, forms[i].key);
        size_t digits = forms[i].digits;
        bool is_valid = digits ? json_string_length(value) == digits &&
                                     strspn(json_string_value(value), "0123456789abcdef") == digits
                               : json_is_number(value) || json_is_null(value);
        if (!is_valid)
            streak_extend(check, STREAK_FORM, forms[i].key, value ? "is malformed" : "is missing");
    }
}

static void gap_report(MetricsCheck *check, int64_t last)
{
    Pool pool = {0};
    const char *path = check->run->metrics_path;
    verifier_add_fault(check->verifier,
                       (VerifyFault){.file = path, .key = "step", .step = check->step + 1, .last_step = last},
                       "%s has no line for %s", path, steps_text(&pool, check->step + 1, last));
    pool_free(&pool);
}

/* Only a checkpoint states the updates, so steps after the latest do not matter. */
static bool optimizer_restarts(const MetricsCheck *check, int64_t step)
{
    const Curriculum *curriculum = check->saved_curriculum;
    if (!curriculum || step < 2 || step > check->last_saved)
        return false;
    const CurriculumStage *before = curriculum_stage_at(curriculum, step - 1);
    const CurriculumStage *stage = curriculum_stage_at(curriculum, step);
    return stage->objective.kind != before->objective.kind;
}

static void order_check(MetricsCheck *check)
{
    const MetricsReader *metrics = &check->metrics;
    bool begins_fork = !check->step && (check->fork_step < 0 || metrics->step == check->fork_step + 1);
    if (begins_fork) {
        check->step = metrics->step - 1;
        check->last_confirmed = check->step;
    }
    if (metrics->step > check->step + 1)
        gap_report(check, metrics->step - 1);
    else if (metrics->step <= check->step)
        verifier_add_fault(check->verifier, (VerifyFault){metrics->path, "step", metrics->step},
                           "%s:%lld: step %lld follows step %lld", metrics->path, (long long)metrics->line_number,
                           (long long)metrics->step, (long long)check->step);
    if (metrics->step != check->step + 1)
        check->post_training_tokens = -1;
    if (optimizer_restarts(check, metrics->step))
        check->updates = 0;
    if (metrics->step != check->step + 1)
        check->updates = -1;
    else if (check->updates >= 0 && !json_object_get(metrics->line, "diverged"))
        check->updates++;
    check->step = metrics->step;
}

static void fingerprint_check(MetricsCheck *check, const json_t *claim, const char *folder, const char *role)
{
    const MetricsReader *metrics = &check->metrics;
    const char *found = text_at(metrics->line, "fingerprint");
    if (strcmp(found, text_at(claim, "fingerprint")) != 0)
        verifier_add_fault(check->verifier, (VerifyFault){metrics->path, "fingerprint", metrics->step},
                           "%s:%lld: fingerprint of step %lld is %s, and %s has %s%s", metrics->path,
                           (long long)metrics->line_number, (long long)metrics->step, found, folder,
                           text_at(claim, "fingerprint"), role);
}

/* Each digest covers the file from its start, so those after one that fails are not reported again. */
static void digest_check(MetricsCheck *check, const RunCheckpoint *checkpoint)
{
    const char *claimed = text_at(checkpoint->manifest, "metrics_sha256");
    const char *path = check->metrics.path;
    bool agrees = strcmp(sha256_peek(&check->hash).hex, claimed) == 0;
    if (!agrees && !check->digest_failed)
        verifier_add_fault(
            check->verifier,
            (VerifyFault){.file = path,
                          .key = "metrics_sha256",
                          .step = check->last_confirmed + 1,
                          .last_step = checkpoint->step},
            "%s differs from the metrics_sha256 of %s, within %s; a replay of those names an edited step", path,
            checkpoint->folder, steps_text(check->verifier->pool, check->last_confirmed + 1, checkpoint->step));
    check->digest_failed = !agrees;
    check->last_confirmed = checkpoint->step;
}

static void checkpoints_check(MetricsCheck *check)
{
    int64_t step = check->metrics.step;
    const RunCheckpoint *end = check->run->checkpoints + check->run->count;
    for (; check->next_child < end && run_checkpoint_parent_step(check->next_child) <= step; check->next_child++)
        if (run_checkpoint_parent_step(check->next_child) == step)
            fingerprint_check(check, json_object_get(check->next_child->manifest, "parent"), check->next_child->folder,
                              " for its parent");
    for (; check->next < end && check->next->step <= step; check->next++) {
        const RunCheckpoint *checkpoint = check->next;
        if (checkpoint->step != step || !checkpoint->manifest)
            continue;
        fingerprint_check(check, checkpoint->manifest, checkpoint->folder, "");
        digest_check(check, checkpoint);
        if (check->updates < 0)
            check->updates = checkpoint->train.optimizer_steps;
        else if (check->updates != checkpoint->train.optimizer_steps)
            verifier_add_manifest_fault(check->verifier, checkpoint, "updates", "is %lld, and the metrics count %lld",
                                        (long long)checkpoint->train.optimizer_steps, (long long)check->updates);
    }
}

static void line_check(MetricsCheck *check)
{
    const MetricsReader *metrics = &check->metrics;
    if (!metrics->line && metrics->is_truncated && check->step >= check->last_saved) {
        verifier_add_note(check->verifier, "%s ends within a line, as it may while the run goes on", metrics->path);
    } else if (!metrics->line) {
        verifier_add_fault(check->verifier, (VerifyFault){metrics->path}, "%s:%lld is not a step's JSON", metrics->path,
                           (long long)metrics->line_number);
    } else {
        check->verifier->steps++;
        order_check(check);
        form_check(check);
        schedule_check(check);
        checkpoints_check(check);
        check->last_diverged = json_object_get(metrics->line, "diverged") != NULL;
        if (!check->unsaved_end && metrics->step > check->last_saved && check->resolved_curriculum &&
            curriculum_ends_stage(check->resolved_curriculum, metrics->step))
            check->unsaved_end = metrics->step;
    }
}

/* A recipe that cannot be read has been reported already. */
static void curricula_find(MetricsCheck *check)
{
    Pool *pool = check->verifier->pool;
    const RunCheckpoint *latest = run_reader_latest(check->run);
    TrainJob *jobs = POOL_NEW(pool, TrainJob, 2);
    Error reported;
    if (latest && recorded_job_from_checkpoint(pool, latest, &jobs[0], &reported))
        check->saved_curriculum = &jobs[0].recipe.curriculum;
    if (recorded_job_from_run(pool, check->run, &jobs[1], &reported))
        check->resolved_curriculum = &jobs[1].recipe.curriculum;
    check->last_saved = latest ? latest->step : 0;
    if (latest)
        check->fork_step = max_i64(0, count_at(json_object_get(latest->manifest, "forked_from"), "step"));
    else
        check->fork_step = jobs[1].recipe.fork ? -1 : 0;
    check->updates = check->fork_step ? -1 : 0;
    check->post_training_tokens = check->updates;
}

/* Returns whether the run has a checkpoint of that stage's end or a later step by now, or a job, alive or killed, had
 * yet to save its last line. The lease is looked for first, since a job gives that up last. */
static bool save_is_accounted_for(const MetricsCheck *check)
{
    Pool pool = {0};
    const char *run_path = check->run->path;
    bool stops_there = check->step == check->unsaved_end;
    bool found = stops_there && path_exists(path_join(&pool, run_path, LEASE_FILE));
    found = found || path_exists(run_checkpoint_path(&pool, run_path, check->unsaved_end));
    CheckpointList list;
    if (!found && run_list_checkpoints(&pool, run_path, &list, &(Error){0})) {
        bool has_later = list.count && list.steps[list.count - 1] >= check->unsaved_end;
        found = has_later || (stops_there && list.partial.count);
    }
    pool_free(&pool);
    return found;
}

/* Training goes past the end of a curriculum stage only once that is saved, and never prunes it. A run that failed or
 * was killed at such an end has no checkpoint there either, but then it has not finished. */
static void saves_check(MetricsCheck *check)
{
    int64_t step = check->unsaved_end;
    bool stops_there = check->step == step;
    if (!step || (stops_there && (check->last_diverged || step < curriculum_steps(check->resolved_curriculum))) ||
        save_is_accounted_for(check))
        return;
    const char *folder = run_checkpoint_path(check->verifier->pool, check->run->path, step);
    verifier_add_fault(
        check->verifier, (VerifyFault){.file = folder, .step = step},
        "%s is missing, though the metrics reach step %lld and training always saves at the end of a stage", folder,
        (long long)check->step);
}

/* A resume makes a new digest of whatever metrics it finds, and the checkpoints with the old one may be gone. So it
 * records in the lineage if they had changed. */
static void lineage_check(Verifier *verifier)
{
    const RunCheckpoint *latest = run_reader_latest(verifier->run);
    const char *path = verifier->run->metrics_path;
    Range own = lineage_own_spans(latest);
    for (int64_t i = own.first; i < range_end(own); i++) {
        int64_t step = count_at(lineage_span(latest, i), "first_step") - 1;
        if (json_object_get(lineage_span(latest, i), "metrics_changed"))
            verifier_add_fault(verifier,
                               (VerifyFault){.file = path, .key = "metrics_changed", .step = 1, .last_step = step},
                               "%s had been changed when the run resumed after step %lld, as the lineage in %s records",
                               path, (long long)step, latest->folder);
    }
}

static void coverage_add(const MetricsCheck *check, bool has_no_faults)
{
    Verifier *verifier = check->verifier;
    Pool *pool = verifier->pool;
    int64_t first = check->step - verifier->steps + 1;
    if (has_no_faults && check->last_confirmed >= first)
        coverage_add_proved(&verifier->coverage,
                            "the metrics of %s follow the recipe, and have the checkpoints' digests",
                            steps_text(pool, first, check->last_confirmed));
    if (check->step > check->last_confirmed) {
        const char *steps = steps_text(pool, check->last_confirmed + 1, check->step);
        verifier_add_note(
            verifier, "no checkpoint has a digest of the metrics of %s; only a replay can check their losses", steps);
        coverage_add_unchecked(&verifier->coverage, "the losses of %s, which no checkpoint covers", steps);
    }
    int64_t expected = check->resolved_curriculum ? curriculum_steps(check->resolved_curriculum) : 0;
    if (check->step < expected)
        coverage_add_unchecked(&verifier->coverage, "%s of the recipe, which the run has not reached",
                               steps_text(pool, check->step + 1, expected));
}

void verify_metrics(Verifier *verifier)
{
    const RunReader *run = verifier->run;
    int64_t earlier_faults = verifier->fault_count;
    lineage_check(verifier);
    MetricsCheck *check = POOL_NEW(verifier->pool, MetricsCheck, 1);
    *check = (MetricsCheck){.verifier = verifier, .run = run, .next = run->checkpoints, .next_child = run->checkpoints};
    Error error;
    if (!metrics_reader_open(verifier->pool, run->metrics_path, &check->metrics, &error)) {
        verifier_add_fault(verifier, (VerifyFault){run->metrics_path}, "%s", error.message);
        return;
    }
    curricula_find(check);
    check->hash = sha256_init();
    check->metrics.hash = &check->hash;
    while (metrics_reader_next(&check->metrics))
        line_check(check);
    sha256_final(&check->hash);
    for (int i = 0; i < STREAK_COUNT; i++)
        streak_end(check, &check->streaks[i]);
    if (check->step < check->last_saved)
        gap_report(check, check->last_saved);
    coverage_add(check, verifier->fault_count == earlier_faults);
    saves_check(check);
    verifier->files++;
    verifier->bytes += path_size(run->metrics_path);
}
