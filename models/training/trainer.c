/* The training loop (train_loop), with what comes before it (finding and loading the state) and after it. */
#include "models/training/trainer.h"

#include <math.h>
#include <string.h>

#include "models/training/checkpoint/async_checkpointer.h"
#include "models/training/early_stopping.h"
#include "models/training/logging/mfu_meter.h"
#include "models/training/logging/progress_logger.h"
#include "models/training/rewards/command_scorer.h"

#define DIVERGENCE_REMEDY "; try a lower learning rate in a new output, with --fork to keep a checkpoint's progress"

enum { MAX_DIVERGED_IN_A_ROW = 5 };

typedef struct {
    Pool *pool;
    const TrainerConfig *config;
    const Recipe *recipe;
    const World *world;
    int64_t first_step, last_step; /* of this call of trainer_run */
    TrainEngine engine;
    RunOutput output;
    ProgressLogger progress_logger;
    MfuMeter mfu_meter;
    AsyncCheckpointer *checkpointer;
    CommandScorer scorer;
    EarlyStopping early_stopping;
    TrainRequest pending_request; /* one that has been polled, and not yet acted on */
    bool save_due;                /* a routine save is waiting for a step that does not diverge */
    double saved_at;
    double seconds, data_seconds, seconds_at_peak, tokens; /* summed over the steps so far */
    TrainOutcome *outcome;
} Trainer;

/* What one rank may know after a step and the others not. All act on the most urgent, which is the highest. */
typedef enum {
    STATUS_NORMAL,
    STATUS_SAVE_TIMER_EXPIRED,
    STATUS_SAVE_REQUESTED,
    STATUS_STOP_REQUESTED,
    STATUS_FAILED,
} RankStatus;

static TrainContext trainer_context(const TrainerConfig *config)
{
    return (TrainContext){
        .world = config->world,
        .backend = config->backend,
        .log = config->log,
        .job = config->job,
        .plan = config->plan,
    };
}

static bool stop_is_requested(void *untyped)
{
    Trainer *trainer = untyped;
    trainer->pending_request = (TrainRequest)max_i64(trainer->pending_request, trainer->config->poll_request());
    return trainer->pending_request == TRAIN_REQUEST_STOP;
}

/* Collective. */
static RankStatus status_all_reduce(Trainer *trainer, bool ok)
{
    double minutes = trainer->recipe->checkpoint.every_minutes;
    TrainRequest request = (TrainRequest)max_i64(trainer->pending_request, trainer->config->poll_request());
    trainer->pending_request = TRAIN_REQUEST_NONE;
    RankStatus status = STATUS_NORMAL;
    if (!ok)
        status = STATUS_FAILED;
    else if (request == TRAIN_REQUEST_STOP)
        status = STATUS_STOP_REQUESTED;
    else if (request == TRAIN_REQUEST_SAVE)
        status = STATUS_SAVE_REQUESTED;
    else if (minutes > 0.0 && clock_seconds() - trainer->saved_at >= 60.0 * minutes)
        status = STATUS_SAVE_TIMER_EXPIRED;
    return (RankStatus)world_max(trainer->world, status);
}

/* Only rank 0 writes the metrics, so only there can this fail. */
static bool metrics_log(Trainer *trainer, const StepMetrics *metrics, Error *error)
{
    trainer->seconds += metrics->seconds;
    trainer->data_seconds += metrics->data_seconds;
    trainer->seconds_at_peak += metrics->mfu * metrics->seconds;
    trainer->tokens += (double)metrics->tokens;

    TrainOutcome *outcome = trainer->outcome;
    outcome->step = metrics->step;
    if (metrics->result.diverged_tensor)
        outcome->diverged_steps++;
    outcome->fingerprint = fingerprint_text(metrics->result.fingerprint);
    outcome->loss = metrics->result.loss;
    outcome->validation_loss = metrics->evaluated ? metrics->validation_loss : NAN;
    outcome->tokens_per_second = trainer->tokens / trainer->seconds;
    outcome->mfu = trainer->seconds_at_peak / trainer->seconds;
    outcome->peak_flops = trainer->mfu_meter.peak_flops;
    outcome->data_wait_fraction = trainer->data_seconds / trainer->seconds;

    bool is_milestone = metrics->step == trainer->first_step || metrics->step == trainer->last_step;
    progress_logger_step(&trainer->progress_logger, metrics, is_milestone);
    return trainer->world->rank != 0 || run_output_log_step(&trainer->output, metrics, error);
}

static bool divergence_check(const Trainer *trainer, const StepMetrics *metrics, Error *error)
{
    if (trainer->engine.progress.diverged_in_a_row < MAX_DIVERGED_IN_A_ROW)
        return true;
    return FAIL_RUN(error,
                    "%d steps in a row diverged, the last at %s in step %lld; they changed no weight or "
                    "checkpoint" DIVERGENCE_REMEDY,
                    MAX_DIVERGED_IN_A_ROW, metrics->result.diverged_tensor, (long long)metrics->step);
}

/* The update that wrecks a model does not itself diverge: only the next step shows it. So while a run goes on, a
 * checkpoint replaces older ones only after a healthy step from it, and routine saves wait for a healthy step too. */
static bool checkpoint_maybe_save(Trainer *trainer, const StepMetrics *metrics, RankStatus status, Error *error)
{
    int64_t every = trainer->recipe->checkpoint.every;
    if (status != STATUS_NORMAL || (every > 0 && metrics->step % every == 0))
        trainer->save_due = true;

    bool is_healthy = !metrics->result.diverged_tensor;
    bool stops = metrics->step == trainer->last_step || status == STATUS_STOP_REQUESTED;
    bool ends_stage = curriculum_ends_stage(&trainer->recipe->curriculum, metrics->step);
    bool blocking = stops || ends_stage || (is_healthy && status == STATUS_SAVE_REQUESTED);
    if (is_healthy)
        checkpointer_allow_pruning(trainer->checkpointer);
    if (blocking || (is_healthy && trainer->save_due)) {
        if (!checkpointer_save(trainer->checkpointer, metrics, blocking, error))
            return false;
        trainer->save_due = false;
        trainer->saved_at = clock_seconds();
    }
    /* No step follows the last checkpoint, so only its validation loss can speak against it. */
    bool validation_diverged = metrics->evaluated && !isfinite(metrics->validation_loss);
    if (is_healthy && stops && !world_max(trainer->world, validation_diverged))
        checkpointer_allow_pruning(trainer->checkpointer);
    return checkpointer_advance(trainer->checkpointer, stops, error);
}

/* Fails with ERROR_INTERRUPTED if a signal has asked the run to stop before its last step. */
static bool stop_request_check(Trainer *trainer, int64_t step, RankStatus status, Error *error)
{
    if (step == trainer->last_step)
        return true;
    int64_t saved_step = checkpointer_latest_step(trainer->checkpointer);
    /* A request to stop that came during a requested save needs no second save. */
    if (status == STATUS_SAVE_REQUESTED && saved_step == step)
        status = status_all_reduce(trainer, true);
    if (status != STATUS_STOP_REQUESTED)
        return true;
    error_set(error, ERROR_INTERRUPTED, "stopped by a signal and saved %s; run the same command to go on",
              run_output_checkpoint_path(trainer->pool, &trainer->output, saved_step));
    return false;
}

/* Sets the last step: the curriculum's, that of --stop-after, or `step` if the patience has run out there. */
static void last_step_update(Trainer *trainer, int64_t step)
{
    int64_t steps = curriculum_steps(&trainer->recipe->curriculum);
    int64_t stop_after = trainer->config->stop_after;
    trainer->outcome->stopped_early = step < steps && early_stopping_is_due(&trainer->early_stopping);
    if (trainer->outcome->stopped_early)
        trainer->last_step = step;
    else
        trainer->last_step = stop_after ? min_i64(steps, stop_after) : steps;
}

static void stage_announce_if_new(Trainer *trainer, int64_t step)
{
    CurriculumPosition position = curriculum_locate(&trainer->recipe->curriculum, step);
    if (step != trainer->first_step && position.step != 1)
        return;
    trainer->config->on_stage(trainer->config, position.stage);
    if (trainer->world->rank == 0)
        lineage_begin_span(&trainer->output.lineage, &trainer->engine.context, step);
}

/* A reward command may fail in the next step's validation, when that step has already changed the state. */
static bool state_hold_if_needed(Trainer *trainer, const StepMetrics *metrics, Error *error)
{
    return metrics->step == trainer->last_step || !validation_runs_command(trainer->recipe, metrics->step + 1) ||
           checkpointer_hold(trainer->checkpointer, metrics, error);
}

/* A reward command has failed, or a signal has ended the wait for one. This saves the last step that was finished, so
 * a resume takes the broken one again, with its validation. Returns false. */
static bool reward_failure_save(Trainer *trainer, const StepMetrics *finished, Error *error)
{
    AsyncCheckpointer *checkpointer = trainer->checkpointer;
    Error cause = *error;
    bool ok = checkpointer_advance(checkpointer, true, error);
    if (ok && finished->step >= trainer->first_step && finished->step > checkpointer_latest_step(checkpointer))
        ok = finished->step == trainer->engine.progress.step ? checkpointer_save(checkpointer, finished, true, error)
                                                             : checkpointer_save_held(checkpointer, error);
    if (!ok)
        return false;
    *error = cause;
    if (finished->step)
        error_append(error, pool_format(trainer->pool, "; step %lld is saved, and the run resumes from there",
                                        (long long)finished->step));
    return false;
}

static bool train_loop(Trainer *trainer, Error *error)
{
    StepMetrics previous = {.step = trainer->first_step - 1};
    for (int64_t step = trainer->first_step; step <= trainer->last_step; step++) {
        if (!command_scorer_check(&trainer->scorer, step, error))
            return reward_failure_save(trainer, &previous, error);
        stage_announce_if_new(trainer, step);

        StepMetrics metrics;
        if (!train_engine_step(&trainer->engine, &metrics, error))
            return trainer->scorer.has_failed && reward_failure_save(trainer, &previous, error);
        previous = metrics;
        metrics.mfu = mfu_meter_read(&trainer->mfu_meter, &metrics);
        if (early_stopping_update(&trainer->early_stopping, &metrics))
            trainer->save_due = true;
        last_step_update(trainer, step);

        bool logged = metrics_log(trainer, &metrics, error);
        RankStatus status = status_all_reduce(trainer, logged);
        if (status == STATUS_FAILED)
            return world_all_ok(trainer->world, logged, error);

        if (!divergence_check(trainer, &metrics, error) || !checkpoint_maybe_save(trainer, &metrics, status, error) ||
            !stop_request_check(trainer, step, status, error) || !state_hold_if_needed(trainer, &metrics, error))
            return false;
    }
    return true;
}

/* Collective. Only a healthy step shows that the weights before it were healthy, so a run that ends on a diverged step
 * has failed. So has one whose last validation loss is not finite. */
static bool final_weights_check(const Trainer *trainer, const char *run, const TrainProgress *progress, Error *error)
{
    const World *world = trainer->world;
    bool seen_here = world->rank == 0 && train_metrics_validation_diverged(run, progress->step);
    bool validation_diverged = world_max(world, seen_here);
    if (!progress->diverged_in_a_row && !validation_diverged)
        return true;
    return FAIL_RUN(error, "the run ends at step %lld, %s, so the weights in %s may be ruined" DIVERGENCE_REMEDY,
                    (long long)progress->step,
                    progress->diverged_in_a_row ? "which diverged" : "whose validation loss is not finite",
                    trainer->outcome->checkpoint);
}

static void early_stop_announce(const Trainer *trainer)
{
    const EarlyStopping *stopping = &trainer->early_stopping;
    if (!trainer->outcome->stopped_early)
        return;
    log_notice(trainer->config->log,
               "stopping early: val_loss has not improved in %lld evaluations; to go on, raise or remove eval.patience",
               (long long)stopping->evaluations_since_best);
    if (stopping->best_step)
        log_notice(trainer->config->log,
                   "the best was %.4f, first at step %lld; %s@best is the latest checkpoint with it",
                   stopping->best_loss, (long long)stopping->best_step, trainer->recipe->output);
}

static bool finish_after_success(Trainer *trainer, Error *error)
{
    const TrainProgress *progress = &trainer->engine.progress;
    trainer->outcome->checkpoint = run_output_checkpoint_path(trainer->pool, &trainer->output, progress->step);
    bool metrics_are_whole = trainer->world->rank != 0 || run_output_log_step(&trainer->output, NULL, error);
    return world_all_ok(trainer->world, metrics_are_whole, error) &&
           final_weights_check(trainer, trainer->output.lock.path, progress, error);
}

/* Whatever ended the run, a save that is in progress may still be good. Returns false. */
static bool finish_after_failure(Trainer *trainer, const StartPoint *start, Error *error)
{
    const World *world = trainer->world;
    Log *log = trainer->config->log;
    Error save_error;
    if (!checkpointer_advance(trainer->checkpointer, true, &save_error)) {
        run_output_reword_error(&trainer->output, &save_error);
        log_notice(log, "%s", save_error.message);
    }
    /* If the folder is no longer this job's, whatever else went wrong follows from that. */
    Error lock_error;
    bool has_lock = world->rank != 0 || folder_lock_check(&trainer->output.lock, &lock_error);
    if (!world_all_ok(world, has_lock, &lock_error)) {
        *error = lock_error;
        return false;
    }
    int64_t saved_step = checkpointer_latest_step(trainer->checkpointer);
    if (!saved_step && start->resumes)
        saved_step = start->checkpoint->step;
    const char *folder = run_output_checkpoint_path(trainer->pool, &trainer->output, saved_step);
    if (saved_step && error->kind == ERROR_FAILED && path_exists(folder))
        log_notice(log, "the last whole checkpoint is %s", folder);
    return false;
}

static bool finish_without_training(Trainer *trainer, const StartPoint *start, Error *error)
{
    int64_t step = start->progress.step;
    if (!start->resumes)
        return FAIL_INPUT(error, "--stop-after %lld is not after the fork's step %lld", (long long)trainer->last_step,
                          (long long)step);
    bool finished = step == curriculum_steps(&trainer->recipe->curriculum);
    log_notice(trainer->config->log, "%s %s step %lld; there is nothing to train", trainer->recipe->output,
               finished ? "has already finished, at" : "is already at", (long long)step);
    TrainOutcome *outcome = trainer->outcome;
    outcome->step = step;
    outcome->checkpoint = start->checkpoint->stored.folder;
    snprintf(outcome->fingerprint.text, sizeof outcome->fingerprint.text, "%s", start->checkpoint->fingerprint);
    return final_weights_check(trainer, trainer->recipe->output, &start->progress, error);
}

/* Opens the engine at the start point. With nothing to train, it only verifies the checkpoint's files. */
static bool start_point_load(Trainer *trainer, const StartPoint *start, Error *error)
{
    const TrainerConfig *config = trainer->config;
    const World *world = trainer->world;
    if (world_max(world, start->progress.step) != world_min(world, start->progress.step))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          trainer->recipe->output);
    trainer->first_step = start->progress.step + 1;
    trainer->early_stopping = early_stopping_create(world, trainer->recipe, start->resumes, start->progress.step);
    last_step_update(trainer, start->progress.step);
    if (trainer->first_step > trainer->last_step)
        return !start->resumes || checkpoint_verify(world, &start->checkpoint->stored, error);

    Pool before = *trainer->pool;
    if (train_engine_open(trainer->pool, trainer_context(config), start, trainer->last_step, &trainer->engine, error))
        return true;
    pool_rewind(trainer->pool, before);
    return false;
}

/* Loads the newest checkpoint that is not damaged, and sets the damaged ones aside. */
static bool start_point_find_and_load(Trainer *trainer, StartPoint *start, Error *error)
{
    const TrainerConfig *config = trainer->config;
    bool found = start_point_find(trainer->pool, config->job, config->log, start, error);
    while (world_all_ok(trainer->world, found, error)) {
        if (start_point_load(trainer, start, error))
            return run_output_set_damaged_aside(&trainer->output, start, error);
        found = start_point_fall_back(trainer->pool, config->job, config->log, start, error);
    }
    return false;
}

static bool fast_libraries_differ(const TrainerConfig *config, const TrainCheckpoint *checkpoint)
{
    if (checkpoint->numerics != NUMERICS_FAST || config->plan->numerics.choice != NUMERICS_FAST)
        return false;
    const Node *libraries = node_get(node_get(checkpoint->stored.manifest, "hardware"), "libraries");
    return libraries && libraries->text && strcmp(libraries->text, config->backend->libraries) != 0;
}

/* Says where the run resumes, and warns of anything that keeps it from being bit for bit an unbroken run. */
static void resume_announce(const TrainerConfig *config, const StartPoint *start)
{
    const TrainCheckpoint *checkpoint = start->checkpoint;
    if (!checkpoint)
        return;
    if (start->resumes) {
        log_notice(config->log, "resuming after step %lld from %s", (long long)checkpoint->step,
                   checkpoint->stored.folder);
        if (checkpoint->numerics != config->plan->numerics.choice)
            log_notice(config->log, "the numerics change from %s to %s", numerics_names[checkpoint->numerics],
                       numerics_names[config->plan->numerics.choice]);
        if (fast_libraries_differ(config, checkpoint))
            log_notice(config->log, "fast numerics depend on the libraries, and that checkpoint had others, so later "
                                    "steps may not have the bits of an unbroken run");
    }
    const char *changed = train_checkpoint_changed_operator(checkpoint);
    if (changed)
        log_notice(config->log,
                   "the operator %s has changed since that checkpoint, so later steps will not have the bits of an "
                   "unbroken run",
                   changed);
}

static bool reward_commands_start(Trainer *trainer, Error *error)
{
    trainer->scorer = (CommandScorer){
        .world = trainer->world,
        .curriculum = &trainer->recipe->curriculum,
        .stop_is_requested = stop_is_requested,
        .context = trainer,
    };
    trainer->engine.sample_hooks = command_scorer_hooks(&trainer->scorer);
    Range steps = {trainer->first_step, trainer->last_step - trainer->first_step + 1};
    return command_scorer_open(trainer->pool, trainer->config->log, &trainer->scorer, steps, error);
}

static bool resume_and_train(Trainer *trainer, Error *error)
{
    const TrainerConfig *config = trainer->config;
    const World *world = trainer->world;
    RunOutput *output = &trainer->output;

    /* An existing folder is locked before it is read. A new one is created only once all input has been accepted. */
    bool folder_existed = world_max(world, world->rank == 0 && path_exists(trainer->recipe->output));
    if (folder_existed && !run_output_lock(output, error))
        return false;
    if (!mfu_meter_open(trainer_context(config), &trainer->mfu_meter, error))
        return false;
    StartPoint start;
    if (!start_point_find_and_load(trainer, &start, error))
        return false;
    if (trainer->first_step > trainer->last_step) {
        early_stop_announce(trainer);
        return finish_without_training(trainer, &start, error);
    }
    if (!reward_commands_start(trainer, error))
        return false;
    resume_announce(config, &start);
    if (!folder_existed && !run_output_lock_new(output, error))
        return false;
    if (!run_output_begin(output, &start, error))
        return false;

    trainer->progress_logger =
        progress_logger_create(trainer->pool, config->log, &trainer->engine.sampler, start.progress.step);
    trainer->checkpointer = checkpointer_open(trainer->pool, &trainer->engine, output);
    trainer->saved_at = clock_seconds();
    if (!config->on_start(config, &start, &output->lock, error))
        return false;
    if (!train_loop(trainer, error))
        return finish_after_failure(trainer, &start, error);
    early_stop_announce(trainer);
    return finish_after_success(trainer, error);
}

bool trainer_run(Pool *pool, const TrainerConfig *config, TrainOutcome *outcome, Error *error)
{
    const Recipe *recipe = &config->job->recipe;
    Trainer *trainer = POOL_NEW(pool, Trainer, 1);
    *trainer = (Trainer){
        .pool = pool,
        .config = config,
        .recipe = recipe,
        .world = config->world,
        .output = {.pool = pool, .world = config->world, .log = config->log, .job = config->job},
        .outcome = outcome,
    };
    *outcome = (TrainOutcome){
        .loss = NAN,
        .validation_loss = NAN,
        .tokens_per_second = NAN,
        .mfu = NAN,
        .peak_flops = NAN,
        .data_wait_fraction = NAN,
    };
    if (resume_and_train(trainer, error))
        return true;
    run_output_reword_error(&trainer->output, error);
    return false;
}
