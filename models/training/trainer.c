#include "models/training/trainer.h"

#include <math.h>
#include <string.h>

#include "core/json.h"
#include "core/yaml.h"
#include "data/feed.h"
#include "data/paths.h"
#include "models/training/reporter.h"
#include "models/training/start.h"
#include "models/weights/run_folder.h"

enum { MOST_DIVERGED_IN_A_ROW = 5 };

typedef struct {
    Pool *pool;
    const Training *training;
    const Recipe *recipe;
    const World *world;
    Progress progress;
    int64_t first_step, last_step; /* of this call */
    Pool state_pool;               /* for one layout */
    const Parallel *layout;
    Placement place;
    TrainState state;
    Sampler sampler;
    Metrics metrics; /* on rank 0 */
    Reporter reporter;
    bool save_due, prune_due;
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

static bool output_begin(Trainer *trainer, const Start *start, Error *error)
{
    Pool *pool = trainer->pool;
    const Recipe *recipe = trainer->recipe;
    json_t *resolved =
        json_own(pool, recipe_write(recipe, trainer->training->job->model.config, start->progress.forked_from));
    bool ok =
        trainer->world->rank != 0 || (run_create(recipe->output, error) &&
                                      yaml_write(path_join(pool, recipe->output, RESOLVED_RECIPE), resolved, error) &&
                                      metrics_open(pool, trainer->training->log, recipe->output, start->progress.step,
                                                   start->resumes, &trainer->metrics, error));
    return world_agree(trainer->world, ok, error);
}

static bool weights_adopt(Trainer *trainer, Error *error)
{
    const Job *job = trainer->training->job;
    ModelSource source = job->source;
    Digest sample = {0};
    if (!state_adopt(trainer->pool, trainer->training->log, &trainer->state, &source, error) ||
        !world_agree(trainer->world, trainer->world->rank != 0 || source_sample(&source, &job->model, &sample, error),
                     error))
        return false;
    trainer->progress.started_from = json_own(
        trainer->pool,
        json_pack("{s:o,s:s?,s:s,s:s}", "model", json_text(source.name), "revision", source.revision, "fingerprint",
                  fingerprint_text(state_fingerprint(&trainer->state)).text, "sample_sha256", sample.hex));
    log_notice(trainer->training->log, "starting from %s", trainer->recipe->from);
    return true;
}

static void state_pool_free(void *pool)
{
    pool_free(pool);
}

/* Lays an empty state out for the stage of the next step, in place of any earlier one. */
static bool state_lay_out(Trainer *trainer, Error *error)
{
    const Training *training = trainer->training;
    const World *world = trainer->world;
    Pool *pool = &trainer->state_pool;
    int stage = curriculum_locate(&trainer->recipe->curriculum, trainer->progress.step + 1).stage;
    pool_free(pool);
    trainer->layout = &training->plan->stages[stage].arrangement.parallel;
    Mesh mesh = mesh_create(trainer->layout->ranks, world->rank, world->transport);
    if (!mesh_connect(pool, world, training->backend, &mesh, error))
        return false;
    trainer->place = placement_create(pool, &training->job->model, training->plan->numerics, mesh);
    return world_agree(
        world,
        state_open(pool, world, &trainer->place, training->backend, trainer->layout->shard, &trainer->state, error),
        error);
}

/* The state reaches another layout through the checkpoint that ends every stage. */
static bool state_follow(Trainer *trainer, const Parallel *layout, Error *error)
{
    if (layout->shard == trainer->layout->shard &&
        memcmp(&layout->ranks, &trainer->layout->ranks, sizeof layout->ranks) == 0)
        return true;
    Snapshot snapshot;
    return state_lay_out(trainer, error) &&
           world_agree(trainer->world, snapshot_open(trainer->pool, trainer->outcome->checkpoint, &snapshot, error),
                       error) &&
           snapshot_load(&snapshot, &trainer->state, error);
}

static bool state_prepare(Trainer *trainer, const Start *start, Error *error)
{
    const Training *training = trainer->training;
    pool_defer(trainer->pool, state_pool_free, &trainer->state_pool);
    if (!state_lay_out(trainer, error))
        return false;
    if (!start->snapshot && trainer->recipe->from)
        return weights_adopt(trainer, error);
    if (!start->snapshot) {
        state_initialise(&trainer->state, (uint64_t)trainer->recipe->seed);
        return true;
    }
    if (!snapshot_load(start->snapshot, &trainer->state, error))
        return false;
    if (start->resumes)
        log_notice(training->log, "resuming after step %lld from %s", (long long)start->snapshot->step,
                   start->snapshot->checkpoint.folder);
    if (start->resumes && start->snapshot->numerics != training->plan->numerics.choice)
        log_notice(training->log, "the numerics change from %s to %s", numerics_names[start->snapshot->numerics],
                   numerics_names[training->plan->numerics.choice]);
    const char *changed = snapshot_changed_operator(start->snapshot);
    if (changed)
        log_notice(training->log,
                   "the operator %s has changed since that checkpoint, so later steps will not have the bits of an "
                   "unbroken run",
                   changed);
    return true;
}

static bool trainer_save(Trainer *trainer, Error *error)
{
    const Training *training = trainer->training;
    const Recipe *recipe = trainer->recipe;
    bool leads = trainer->world->rank == 0;
    const char *folder = run_checkpoint_path(trainer->pool, recipe->output, trainer->progress.step);
    bool ok = world_agree(trainer->world, !leads || file_sync(trainer->metrics.path, error), error) &&
              snapshot_save(training->job, training->plan, &trainer->progress, &trainer->state, folder, error);
    trainer->outcome->checkpoint = folder;
    trainer->save_due = false;
    trainer->prune_due = true;
    trainer->saved_at = clock_seconds();
    return ok;
}

static bool trainer_prune(Trainer *trainer, Error *error)
{
    const Recipe *recipe = trainer->recipe;
    if (!trainer->prune_due)
        return true;
    trainer->prune_due = false;
    bool ok = trainer->world->rank != 0 || run_prune(recipe->output, recipe->saving.keep, &recipe->curriculum, error);
    return world_agree(trainer->world, ok, error);
}

static bool step_is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

/* The mean over every held-out target, or over evenly spaced sequences if the recipe limits them. */
static bool validation_run(Trainer *trainer, Executor *executor, Feed *feed, int64_t windows, double *loss,
                           Error *error)
{
    int64_t most = trainer->recipe->evaluation.max_sequences;
    int64_t count = most ? min_i64(most, windows) : windows;
    double sum = 0.0;
    int64_t targets = 0;
    const Batch *batch = NULL;
    for (int64_t first = 0; first < count; first += batch->shape.sequences) {
        if (!feed_held_out(feed, count, first, &batch, error))
            return false;
        int64_t counted = batch_count_targets(batch);
        if (counted)
            sum += (double)counted * step_evaluate(&trainer->state, executor, batch);
        targets += counted;
    }
    *loss = targets ? sum / (double)targets : NAN;
    return true;
}

static bool step_run(Trainer *trainer, Executor *executor, Feed *feed, StepRecord *record, Error *error)
{
    const Recipe *recipe = trainer->recipe;
    double began = clock_seconds();
    int64_t step = ++trainer->progress.step;
    StagePlace place = curriculum_locate(&recipe->curriculum, step);
    const Stage *stage = &recipe->curriculum.stages[place.stage];
    *record = (StepRecord){
        .step = step,
        .stage = stage->name,
        .rate = stage_rate(stage, place.step),
        .tokens = stage->batch_size * stage->sequence_length,
        .total_tokens = curriculum_tokens(&recipe->curriculum, step),
    };
    const Batch *batch = NULL;
    if (!feed_next(feed, &batch, &record->batch_digest, error))
        return false;
    trainer->data_seconds += clock_seconds() - began;
    record->result = step_train(&trainer->state, executor, batch, &recipe->optimizer, record->rate);
    record->seconds = clock_seconds() - began;
    trainer->progress.diverged_in_a_row = record->result.diverged ? trainer->progress.diverged_in_a_row + 1 : 0;

    bool due = step_is_multiple(step, recipe->evaluation.every) || curriculum_ends_stage(&recipe->curriculum, step);
    int64_t windows = due ? validation_windows(&recipe->data, stage->sequence_length) : 0;
    record->evaluated = windows > 0;
    return !windows || validation_run(trainer, executor, feed, windows, &record->validation_loss, error);
}

static bool step_report(Trainer *trainer, const StepRecord *record, Error *error)
{
    Outcome *outcome = trainer->outcome;
    trainer->seconds += record->seconds;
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
    bool ends_stage = curriculum_ends_stage(&trainer->recipe->curriculum, trainer->progress.step);
    if (sound && !trainer_prune(trainer, error))
        return false;
    if ((stops || ends_stage || (sound && trainer->save_due)) && !trainer_save(trainer, error))
        return false;
    return !(sound && stops) || trainer_prune(trainer, error);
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
    if (trainer->progress.diverged_in_a_row >= MOST_DIVERGED_IN_A_ROW)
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

/* Stages differ in their batches, so each has its own activation memory. */
static bool stage_run(Trainer *trainer, Error *error)
{
    const Curriculum *curriculum = &trainer->recipe->curriculum;
    StagePlace place = curriculum_locate(curriculum, trainer->progress.step + 1);
    const Stage *stage = &curriculum->stages[place.stage];
    int64_t last = min_i64(trainer->last_step, trainer->progress.step + stage->steps - place.step + 1);
    const Arrangement *arrangement = &trainer->training->plan->stages[place.stage].arrangement;
    trainer->training->on_stage(trainer->training, place.stage);
    if (!state_follow(trainer, &arrangement->parallel, error))
        return false;
    trainer->place.model = trainer->training->job->stage_models[place.stage];

    Pool pool = {0};
    Workload workload = arrangement->workload;
    Range steps = {trainer->progress.step + 1, last - trainer->progress.step};
    Feed *feed = feed_open(&pool, trainer->world, &trainer->place.mesh, &trainer->sampler, steps);
    Executor executor;
    bool ok = world_agree(trainer->world, executor_open(&pool, &trainer->state, workload, &executor, error), error);
    while (ok && trainer->progress.step < last) {
        StepRecord record;
        ok = step_run(trainer, &executor, feed, &record, error) && step_conclude(trainer, &record, error);
    }
    pool_free(&pool);
    return ok;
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
    if ((existed && !output_claim(trainer, error)) ||
        !world_agree(world, start_find(pool, training->job, training->log, &start, error), error))
        return false;
    if (world_max(world, start.progress.step) != world_min(world, start.progress.step))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          recipe->output);
    trainer->progress = start.progress;
    trainer->first_step = start.progress.step + 1;
    trainer->last_step =
        min_i64(curriculum_steps(&recipe->curriculum), training->stop_after ? training->stop_after : INT64_MAX);
    if (trainer->first_step > trainer->last_step)
        return nothing_to_train(trainer, &start, error);
    if (!state_prepare(trainer, &start, error) || (!existed && !output_create(trainer, error)) ||
        !output_begin(trainer, &start, error))
        return false;

    trainer->sampler =
        sampler_create(pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, start.progress.origin);
    trainer->reporter = reporter_create(pool, training->log, &trainer->sampler, start.progress.step);
    trainer->saved_at = clock_seconds();
    training->on_start(training);
    while (trainer->progress.step < trainer->last_step)
        if (!stage_run(trainer, error))
            return false;
    return true;
}
