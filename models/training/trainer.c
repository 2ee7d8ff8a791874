#include "models/training/trainer.h"

#include <math.h>
#include <string.h>

#include "core/json.h"
#include "core/yaml.h"
#include "data/paths.h"
#include "models/training/reporter.h"
#include "models/training/saver.h"

enum { MOST_DIVERGED_IN_A_ROW = 5 };

typedef struct {
    Pool *pool;
    const Training *training;
    const Recipe *recipe;
    const World *world;
    Learner learner;
    int64_t first_step, last_step; /* of this call */
    Metrics metrics;               /* on rank 0 */
    Lineage lineage;               /* on rank 0 */
    Reporter reporter;
    Saver *saver;
    bool save_due;
    double saved_at;
    double seconds, data_seconds, tokens;
    Outcome *outcome;
} Trainer;

static bool output_claim(Trainer *trainer, Error *error)
{
    const char *output = trainer->recipe->output;
    bool ok = trainer->world->rank != 0 || (folder_create(output, error) && folder_lock(trainer->pool, output, error));
    if (!ok) {
        error->kind = ERROR_INPUT;
        recipe_locate(trainer->recipe, "output", error);
    }
    return world_agree(trainer->world, ok, error);
}

/* Another job may have come and gone while this one was loading. */
static bool output_create(Trainer *trainer, Error *error)
{
    const char *output = trainer->recipe->output;
    CheckpointList list;
    if (!output_claim(trainer, error))
        return false;
    bool ok = run_list_checkpoints(trainer->pool, output, &list, error) &&
              (!list.count || FAIL_INPUT(error, "another job has just written to %s; run again to resume it", output));
    return world_agree(trainer->world, ok, error);
}

/* Only now that an earlier checkpoint has proved whole. */
static bool damaged_set_aside(Trainer *trainer, const Start *start, Error *error)
{
    bool ok = true;
    for (int i = start->own_index + 1; ok && trainer->world->rank == 0 && i < start->own.count; i++) {
        const char *folder = run_checkpoint_path(trainer->pool, trainer->recipe->output, start->own.steps[i]);
        const char *aside = NULL;
        ok = file_set_aside(trainer->pool, folder, &aside, error);
        if (ok)
            log_notice(trainer->training->log, "the damaged checkpoint is set aside as %s", aside);
    }
    return world_agree(trainer->world, ok, error);
}

static bool output_begin(Trainer *trainer, const Start *start, Error *error)
{
    Pool *pool = trainer->pool;
    const Recipe *recipe = trainer->recipe;
    json_t *resolved =
        json_own(pool, recipe_write(recipe, trainer->training->job->model.config, start->progress.forked_from));
    bool ok = trainer->world->rank != 0 ||
              (run_create(recipe->output, error) &&
               yaml_write(path_join(pool, recipe->output, RESOLVED_RECIPE), resolved, error) &&
               metrics_open(pool, trainer->training->log, recipe->output, start->progress.step, start->resumes,
                            &trainer->metrics, error) &&
               lineage_open(pool, start, sha256_peek(&trainer->metrics.hash), &trainer->lineage, error));
    if (trainer->lineage.metrics_changed)
        log_notice(trainer->training->log,
                   "warning: %s has changed since step %lld was saved; later checkpoints record that",
                   trainer->metrics.path, (long long)start->progress.step);
    return world_agree(trainer->world, ok, error);
}

static bool fast_libraries_differ(const Training *training, const Snapshot *snapshot)
{
    const Node *libraries = node_get(node_get(snapshot->checkpoint.manifest, "hardware"), "libraries");
    return snapshot->numerics == NUMERICS_FAST && training->plan->numerics.choice == NUMERICS_FAST && libraries &&
           libraries->text && strcmp(libraries->text, training->backend->libraries) != 0;
}

static void resume_announce(const Training *training, const Start *start)
{
    if (start->resumes)
        log_notice(training->log, "resuming after step %lld from %s", (long long)start->snapshot->step,
                   start->snapshot->checkpoint.folder);
    if (start->resumes && start->snapshot->numerics != training->plan->numerics.choice)
        log_notice(training->log, "the numerics change from %s to %s", numerics_names[start->snapshot->numerics],
                   numerics_names[training->plan->numerics.choice]);
    if (start->resumes && fast_libraries_differ(training, start->snapshot))
        log_notice(training->log, "fast numerics depend on the libraries, and that checkpoint had others, so later "
                                  "steps may not have the bits of an unbroken run");
    const char *changed = start->snapshot ? snapshot_changed_operator(start->snapshot) : NULL;
    if (changed)
        log_notice(training->log,
                   "the operator %s has changed since that checkpoint, so later steps will not have the bits of an "
                   "unbroken run",
                   changed);
}

static bool step_is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

static bool step_report(Trainer *trainer, const StepRecord *record, Error *error)
{
    Outcome *outcome = trainer->outcome;
    trainer->seconds += record->seconds;
    trainer->data_seconds += record->data_seconds;
    trainer->tokens += (double)record->tokens;
    outcome->step = record->step;
    outcome->diverged_steps += record->result.diverged != NULL;
    outcome->fingerprint = fingerprint_text(record->result.fingerprint);
    outcome->loss = record->result.loss;
    outcome->validation_loss = record->evaluated ? record->validation_loss : NAN;
    outcome->tokens_per_second = trainer->tokens / trainer->seconds;
    outcome->data_wait_share = trainer->data_seconds / trainer->seconds;
    reporter_step(&trainer->reporter, record,
                  record->step == trainer->first_step || record->step == trainer->last_step);
    return trainer->world->rank != 0 || metrics_append(&trainer->metrics, record, error);
}

/* The update that wrecks a model is itself a sound step, and only the next one shows it. So while a run goes on, a
 * checkpoint replaces older ones only after a sound step from it, and routine saves wait for a sound step too. */
static bool checkpoints_update(Trainer *trainer, bool sound, bool stops, Error *error)
{
    bool ends_stage = curriculum_ends_stage(&trainer->recipe->curriculum, trainer->learner.progress.step);
    bool saves = stops || ends_stage || (sound && trainer->save_due);
    if (sound)
        saver_trust(trainer->saver);
    if (saves) {
        if (!saver_save(trainer->saver, trainer->outcome->fingerprint, stops || ends_stage, error))
            return false;
        trainer->save_due = false;
        trainer->saved_at = clock_seconds();
    }
    if (sound && stops)
        saver_trust(trainer->saver);
    bool ok = saver_advance(trainer->saver, stops, error);
    trainer->outcome->checkpoint = saver_newest(trainer->saver);
    return ok;
}

/* What one rank alone may know after a step, in rising order of urgency. */
enum { NEWS_NONE, NEWS_TIME_TO_SAVE, NEWS_STOP_REQUESTED, NEWS_FAILURE };

static bool step_conclude(Trainer *trainer, const StepRecord *record, Error *error)
{
    const Recipe *recipe = trainer->recipe;
    bool reported = step_report(trainer, record, error);
    bool timed = recipe->saving.every_minutes > 0.0 &&
                 clock_seconds() - trainer->saved_at >= 60.0 * recipe->saving.every_minutes;
    int64_t news = world_max(trainer->world, !reported                             ? NEWS_FAILURE
                                             : trainer->training->stop_requested() ? NEWS_STOP_REQUESTED
                                             : timed                               ? NEWS_TIME_TO_SAVE
                                                                                   : NEWS_NONE);
    if (news == NEWS_FAILURE)
        return world_agree(trainer->world, reported, error);
    if (trainer->learner.progress.diverged_in_a_row >= MOST_DIVERGED_IN_A_ROW)
        return FAIL_RUN(
            error,
            "%d steps in a row diverged, the last at %s in step %lld; they changed no weight or "
            "checkpoint; try a lower learning rate in a new output, with --fork to keep a checkpoint's progress",
            MOST_DIVERGED_IN_A_ROW, record->result.diverged, (long long)record->step);

    trainer->save_due |= news == NEWS_TIME_TO_SAVE || step_is_multiple(record->step, recipe->saving.every);
    bool last = record->step == trainer->last_step;
    if (!checkpoints_update(trainer, !record->result.diverged, last || news == NEWS_STOP_REQUESTED, error))
        return false;
    if (news == NEWS_STOP_REQUESTED && !last) {
        error_set(error, ERROR_INTERRUPTED, "stopped by a signal and saved %s; run the same command to go on",
                  trainer->outcome->checkpoint);
        return false;
    }
    return true;
}

static bool steps_run(Trainer *trainer, Error *error)
{
    for (int64_t step = trainer->first_step; step <= trainer->last_step; step++) {
        StagePlace place = curriculum_locate(&trainer->recipe->curriculum, step);
        if (step == trainer->first_step || place.step == 1) {
            trainer->training->on_stage(trainer->training, place.stage);
            if (trainer->world->rank == 0)
                lineage_enter(&trainer->lineage, &trainer->learner.lesson, step);
        }
        StepRecord record;
        if (!learner_step(&trainer->learner, &record, error) || !step_conclude(trainer, &record, error))
            return false;
    }
    return true;
}

/* Whatever ended the run, a save that is under way may still be good. */
static bool failure_conclude(Trainer *trainer, const Start *start, Error *error)
{
    Error second;
    if (!saver_advance(trainer->saver, true, &second))
        log_notice(trainer->training->log, "%s", second.message);
    const char *newest = saver_newest(trainer->saver);
    if (!newest && start->resumes)
        newest = start->snapshot->checkpoint.folder;
    if (newest && error->kind == ERROR_FAILED)
        log_notice(trainer->training->log, "the last whole checkpoint is %s", newest);
    return false;
}

/* Loads the state, or with nothing to train only checks its files. */
static bool state_take(Trainer *trainer, const Start *start, Error *error)
{
    const Training *training = trainer->training;
    const World *world = trainer->world;
    if (world_max(world, start->progress.step) != world_min(world, start->progress.step))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          trainer->recipe->output);
    trainer->first_step = start->progress.step + 1;
    if (trainer->first_step > trainer->last_step)
        return !start->resumes || checkpoint_verify(world, &start->snapshot->checkpoint, error);
    Pool before = *trainer->pool;
    Lesson lesson = {world, training->backend, training->log, training->job, training->plan};
    if (learner_open(trainer->pool, lesson, start, trainer->last_step, &trainer->learner, error))
        return true;
    pool_rewind(trainer->pool, before);
    return false;
}

static bool state_find(Trainer *trainer, Start *start, Error *error)
{
    const Training *training = trainer->training;
    const World *world = trainer->world;
    if (!world_agree(world, start_find(trainer->pool, training->job, training->log, start, error), error))
        return false;
    while (!state_take(trainer, start, error))
        if (!world_agree(world, start_fall_back(trainer->pool, training->job, training->log, start, error), error))
            return false;
    return damaged_set_aside(trainer, start, error);
}

static bool nothing_to_train(Trainer *trainer, const Start *start, Error *error)
{
    if (!start->resumes)
        return FAIL_INPUT(error, "--stop-after %lld is not after the fork's step %lld", (long long)trainer->last_step,
                          (long long)start->progress.step);
    bool finished = start->progress.step == curriculum_steps(&trainer->recipe->curriculum);
    log_notice(trainer->training->log, "%s %s step %lld; there is nothing to train", trainer->recipe->output,
               finished ? "has already finished, at" : "is already at", (long long)start->progress.step);
    trainer->outcome->step = start->progress.step;
    trainer->outcome->checkpoint = start->snapshot->checkpoint.folder;
    snprintf(trainer->outcome->fingerprint.text, sizeof(Label), "%s", start->snapshot->fingerprint);
    return true;
}

bool trainer_run(Pool *pool, const Training *training, Outcome *outcome, Error *error)
{
    const Recipe *recipe = &training->job->recipe;
    const World *world = training->world;
    Trainer *trainer = POOL_NEW(pool, Trainer, 1);
    *trainer = (Trainer){pool, training, recipe, world, .outcome = outcome};
    *outcome = (Outcome){.loss = NAN, .validation_loss = NAN, .tokens_per_second = NAN, .data_wait_share = NAN};

    /* An existing folder is locked before it is read; a new one is made only when nothing can be refused any more. */
    bool existed = world_max(world, world->rank == 0 && path_exists(recipe->output));
    Start start;
    trainer->last_step =
        min_i64(curriculum_steps(&recipe->curriculum), training->stop_after ? training->stop_after : INT64_MAX);
    if ((existed && !output_claim(trainer, error)) || !state_find(trainer, &start, error))
        return false;
    if (trainer->first_step > trainer->last_step)
        return nothing_to_train(trainer, &start, error);
    resume_announce(training, &start);
    if ((!existed && !output_create(trainer, error)) || !output_begin(trainer, &start, error))
        return false;

    trainer->reporter = reporter_create(pool, training->log, &trainer->learner.sampler, start.progress.step);
    trainer->saver = saver_open(pool, &trainer->learner, &trainer->metrics, &trainer->lineage);
    trainer->saved_at = clock_seconds();
    return training->on_start(training, &start, error) &&
           (steps_run(trainer, error) || failure_conclude(trainer, &start, error));
}
