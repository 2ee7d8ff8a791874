#include "models/training/trainer.h"

#include <math.h>
#include <string.h>

#include "models/training/checkpoint/async_checkpointer.h"
#include "models/training/logging/progress_logger.h"

#define DIVERGENCE_REMEDY "; try a lower learning rate in a new output, with --fork to keep a checkpoint's progress"

enum { MAX_DIVERGED_IN_A_ROW = 5 };

typedef struct {
    Pool *pool;
    const TrainerConfig *training;
    const Recipe *recipe;
    const World *world;
    TrainEngine learner;
    int64_t first_step, last_step; /* of this call */
    RunOutput output;
    ProgressLogger reporter;
    AsyncCheckpointer *saver;
    bool save_due;
    double saved_at;
    double seconds, data_seconds, tokens;
    TrainOutcome *outcome;
} Trainer;

static bool fast_libraries_differ(const TrainerConfig *training, const TrainCheckpoint *snapshot)
{
    const Node *libraries = node_get(node_get(snapshot->stored.manifest, "hardware"), "libraries");
    return snapshot->numerics == NUMERICS_FAST && training->plan->numerics.choice == NUMERICS_FAST && libraries &&
           libraries->text && strcmp(libraries->text, training->backend->libraries) != 0;
}

static void resume_announce(const TrainerConfig *training, const StartPoint *start)
{
    if (start->resumes)
        log_notice(training->log, "resuming after step %lld from %s", (long long)start->checkpoint->step,
                   start->checkpoint->stored.folder);
    if (start->resumes && start->checkpoint->numerics != training->plan->numerics.choice)
        log_notice(training->log, "the numerics change from %s to %s", numerics_names[start->checkpoint->numerics],
                   numerics_names[training->plan->numerics.choice]);
    if (start->resumes && fast_libraries_differ(training, start->checkpoint))
        log_notice(training->log, "fast numerics depend on the libraries, and that checkpoint had others, so later "
                                  "steps may not have the bits of an unbroken run");
    const char *changed = start->checkpoint ? train_checkpoint_changed_operator(start->checkpoint) : NULL;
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

static bool step_report(Trainer *trainer, const StepMetrics *record, Error *error)
{
    TrainOutcome *outcome = trainer->outcome;
    trainer->seconds += record->seconds;
    trainer->data_seconds += record->data_seconds;
    trainer->tokens += (double)record->tokens;
    outcome->step = record->step;
    outcome->diverged_steps += record->result.diverged_tensor != NULL;
    outcome->fingerprint = fingerprint_text(record->result.fingerprint);
    outcome->loss = record->result.loss;
    outcome->validation_loss = record->evaluated ? record->validation_loss : NAN;
    outcome->tokens_per_second = trainer->tokens / trainer->seconds;
    outcome->data_wait_fraction = trainer->data_seconds / trainer->seconds;
    progress_logger_step(&trainer->reporter, record,
                         record->step == trainer->first_step || record->step == trainer->last_step);
    return trainer->world->rank != 0 || run_output_log_step(&trainer->output, record, error);
}

/* The update that wrecks a model is itself a sound step, and only the next one shows it. So while a run goes on, a
 * checkpoint replaces older ones only after a sound step from it, and routine saves wait for a sound step too. */
static bool checkpoints_update(Trainer *trainer, const StepMetrics *record, TrainRequest urge, Error *error)
{
    bool sound = !record->result.diverged_tensor;
    bool stops = urge == TRAIN_REQUEST_STOP;
    bool ends_stage = curriculum_ends_stage(&trainer->recipe->curriculum, record->step);
    bool waits = stops || ends_stage || (sound && urge == TRAIN_REQUEST_SAVE);
    if (sound)
        checkpointer_allow_pruning(trainer->saver);
    if (waits || (sound && trainer->save_due)) {
        if (!checkpointer_save(trainer->saver, record, waits, error))
            return false;
        trainer->save_due = false;
        trainer->saved_at = clock_seconds();
    }
    if (sound && stops && !world_max(trainer->world, record->evaluated && !isfinite(record->validation_loss)))
        checkpointer_allow_pruning(trainer->saver);
    return checkpointer_advance(trainer->saver, stops, error);
}

static bool interruption_report(Trainer *trainer, Error *error)
{
    error_set(error, ERROR_INTERRUPTED, "stopped by a signal and saved %s; run the same command to go on",
              run_output_checkpoint_path(trainer->pool, &trainer->output, checkpointer_latest_step(trainer->saver)));
    return false;
}

/* What one rank alone may know after a step, in rising order of urgency. */
enum { NEWS_NONE, NEWS_TIME_TO_SAVE, NEWS_SAVE_URGED, NEWS_STOP_URGED, NEWS_FAILURE };

static int64_t news_gather(const Trainer *trainer, bool reported)
{
    double minutes = trainer->recipe->checkpoint.every_minutes;
    bool timed = minutes > 0.0 && clock_seconds() - trainer->saved_at >= 60.0 * minutes;
    TrainRequest urge = trainer->training->poll_request();
    return world_max(trainer->world, !reported                    ? NEWS_FAILURE
                                     : urge == TRAIN_REQUEST_STOP ? NEWS_STOP_URGED
                                     : urge == TRAIN_REQUEST_SAVE ? NEWS_SAVE_URGED
                                     : timed                      ? NEWS_TIME_TO_SAVE
                                                                  : NEWS_NONE);
}

static bool step_conclude(Trainer *trainer, const StepMetrics *record, Error *error)
{
    bool reported = step_report(trainer, record, error);
    int64_t news = news_gather(trainer, reported);
    if (news == NEWS_FAILURE)
        return world_all_ok(trainer->world, reported, error);
    if (trainer->learner.progress.diverged_in_a_row >= MAX_DIVERGED_IN_A_ROW)
        return FAIL_RUN(error,
                        "%d steps in a row diverged, the last at %s in step %lld; they changed no weight or "
                        "checkpoint" DIVERGENCE_REMEDY,
                        MAX_DIVERGED_IN_A_ROW, record->result.diverged_tensor, (long long)record->step);

    trainer->save_due |= news != NEWS_NONE || step_is_multiple(record->step, trainer->recipe->checkpoint.every);
    bool last = record->step == trainer->last_step;
    TrainRequest urge = last || news == NEWS_STOP_URGED ? TRAIN_REQUEST_STOP
                        : news == NEWS_SAVE_URGED       ? TRAIN_REQUEST_SAVE
                                                        : TRAIN_REQUEST_NONE;
    if (!checkpoints_update(trainer, record, urge, error))
        return false;
    /* A request to stop that came during an urged save needs no other. */
    if (urge == TRAIN_REQUEST_SAVE && checkpointer_latest_step(trainer->saver) == record->step &&
        news_gather(trainer, true) == NEWS_STOP_URGED)
        return interruption_report(trainer, error);
    return last || urge != TRAIN_REQUEST_STOP || interruption_report(trainer, error);
}

static bool steps_run(Trainer *trainer, Error *error)
{
    for (int64_t step = trainer->first_step; step <= trainer->last_step; step++) {
        CurriculumPosition place = curriculum_locate(&trainer->recipe->curriculum, step);
        if (step == trainer->first_step || place.step == 1) {
            trainer->training->on_stage(trainer->training, place.stage);
            if (trainer->world->rank == 0)
                lineage_begin_span(&trainer->output.lineage, &trainer->learner.context, step);
        }
        StepMetrics record;
        if (!train_engine_step(&trainer->learner, &record, error) || !step_conclude(trainer, &record, error))
            return false;
    }
    return true;
}

/* Whatever ended the run, a save that is under way may still be good. */
static bool failure_conclude(Trainer *trainer, const StartPoint *start, Error *error)
{
    Error second;
    if (!checkpointer_advance(trainer->saver, true, &second)) {
        run_output_reword_error(&trainer->output, &second);
        log_notice(trainer->training->log, "%s", second.message);
    }
    /* If the folder is no longer this job's, whatever else went wrong follows from that. */
    const World *world = trainer->world;
    if (!world_all_ok(world, world->rank != 0 || folder_lock_check(&trainer->output.lock, &second), &second)) {
        *error = second;
        return false;
    }
    int64_t newest = checkpointer_latest_step(trainer->saver);
    if (!newest && start->resumes)
        newest = start->checkpoint->step;
    const char *folder = run_output_checkpoint_path(trainer->pool, &trainer->output, newest);
    if (newest && error->kind == ERROR_FAILED && path_exists(folder))
        log_notice(trainer->training->log, "the last whole checkpoint is %s", folder);
    return false;
}

/* Collective. Only a sound step shows that the weights before it were sound, so a run that ends on another kind has
 * failed. The last update has no step after it, and only its validation loss can speak against it. */
static bool ending_check(const Trainer *trainer, const char *run, const TrainProgress *progress, Error *error)
{
    const World *world = trainer->world;
    bool validation_diverged =
        world_max(world, world->rank == 0 && train_metrics_validation_diverged(run, progress->step));
    return (!progress->diverged_in_a_row && !validation_diverged) ||
           FAIL_RUN(error, "the run ends at step %lld, %s, so the weights in %s may be ruined" DIVERGENCE_REMEDY,
                    (long long)progress->step,
                    progress->diverged_in_a_row ? "which diverged" : "whose validation loss is not finite",
                    trainer->outcome->checkpoint);
}

static bool success_conclude(Trainer *trainer, Error *error)
{
    const TrainProgress *progress = &trainer->learner.progress;
    trainer->outcome->checkpoint = run_output_checkpoint_path(trainer->pool, &trainer->output, progress->step);
    bool recorded = trainer->world->rank != 0 || run_output_log_step(&trainer->output, NULL, error);
    return world_all_ok(trainer->world, recorded, error) &&
           ending_check(trainer, trainer->output.lock.path, progress, error);
}

/* Loads the state, or with nothing to train only checks its files. */
static bool state_take(Trainer *trainer, const StartPoint *start, Error *error)
{
    const TrainerConfig *training = trainer->training;
    const World *world = trainer->world;
    if (world_max(world, start->progress.step) != world_min(world, start->progress.step))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          trainer->recipe->output);
    trainer->first_step = start->progress.step + 1;
    if (trainer->first_step > trainer->last_step)
        return !start->resumes || checkpoint_verify(world, &start->checkpoint->stored, error);
    Pool before = *trainer->pool;
    TrainContext lesson = {.world = world,
                           .backend = training->backend,
                           .log = training->log,
                           .job = training->job,
                           .plan = training->plan};
    if (train_engine_open(trainer->pool, lesson, start, trainer->last_step, &trainer->learner, error))
        return true;
    pool_rewind(trainer->pool, before);
    return false;
}

static bool state_find(Trainer *trainer, StartPoint *start, Error *error)
{
    const TrainerConfig *training = trainer->training;
    const World *world = trainer->world;
    if (!world_all_ok(world, start_point_find(trainer->pool, training->job, training->log, start, error), error))
        return false;
    while (!state_take(trainer, start, error))
        if (!world_all_ok(world, start_point_fall_back(trainer->pool, training->job, training->log, start, error),
                          error))
            return false;
    return run_output_set_damaged_aside(&trainer->output, start, error);
}

static bool nothing_to_train(Trainer *trainer, const StartPoint *start, Error *error)
{
    if (!start->resumes)
        return FAIL_INPUT(error, "--stop-after %lld is not after the fork's step %lld", (long long)trainer->last_step,
                          (long long)start->progress.step);
    bool finished = start->progress.step == curriculum_steps(&trainer->recipe->curriculum);
    log_notice(trainer->training->log, "%s %s step %lld; there is nothing to train", trainer->recipe->output,
               finished ? "has already finished, at" : "is already at", (long long)start->progress.step);
    trainer->outcome->step = start->progress.step;
    trainer->outcome->checkpoint = start->checkpoint->stored.folder;
    snprintf(trainer->outcome->fingerprint.text, sizeof(NumberText), "%s", start->checkpoint->fingerprint);
    return ending_check(trainer, trainer->recipe->output, &start->progress, error);
}

static bool folder_train(Trainer *trainer, Error *error)
{
    const TrainerConfig *training = trainer->training;
    const World *world = trainer->world;
    RunOutput *output = &trainer->output;

    /* An existing folder is locked before it is read; a new one is made only when nothing can be refused any more. */
    bool existed = world_max(world, world->rank == 0 && path_exists(trainer->recipe->output));
    StartPoint start;
    if ((existed && !run_output_lock(output, error)) || !state_find(trainer, &start, error))
        return false;
    if (trainer->first_step > trainer->last_step)
        return nothing_to_train(trainer, &start, error);
    resume_announce(training, &start);
    if ((!existed && !run_output_lock_new(output, error)) || !run_output_begin(output, &start, error))
        return false;

    trainer->reporter =
        progress_logger_create(trainer->pool, training->log, &trainer->learner.sampler, start.progress.step);
    trainer->saver = checkpointer_open(trainer->pool, &trainer->learner, output);
    trainer->saved_at = clock_seconds();
    if (!training->on_start(training, &start, &output->lock, error))
        return false;
    return steps_run(trainer, error) ? success_conclude(trainer, error) : failure_conclude(trainer, &start, error);
}

bool trainer_run(Pool *pool, const TrainerConfig *training, TrainOutcome *outcome, Error *error)
{
    const Recipe *recipe = &training->job->recipe;
    Trainer *trainer = POOL_NEW(pool, Trainer, 1);
    *trainer = (Trainer){
        .pool = pool,
        .training = training,
        .recipe = recipe,
        .world = training->world,
        .last_step =
            min_i64(curriculum_steps(&recipe->curriculum), training->stop_after ? training->stop_after : INT64_MAX),
        .output = {.pool = pool, .world = training->world, .log = training->log, .job = training->job},
        .outcome = outcome,
    };
    *outcome = (TrainOutcome){.loss = NAN, .validation_loss = NAN, .tokens_per_second = NAN, .data_wait_fraction = NAN};
    if (folder_train(trainer, error))
        return true;
    run_output_reword_error(&trainer->output, error);
    return false;
}
