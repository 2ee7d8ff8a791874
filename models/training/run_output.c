/* Locks a run's output folder, and brings its files to the state from which the run starts. */
#include "models/training/run_output.h"

#include "core/config/json.h"
#include "core/config/yaml.h"
#include "data/files/paths.h"
#include "models/training/checkpoint/fork_parent.h"
#include "models/training/logging/sample_log.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"
#include "models/weights/sources/permissions.h"
#include "parallel/launcher.h"

static bool folder_create_and_lock(RunOutput *output, Error *error)
{
    const Recipe *recipe = &output->job->recipe;
    if (!folder_create(recipe->output, error))
        error->kind = ERROR_INPUT;
    else if (folder_lock(output->pool, output->log, recipe->output, &output->lock, error))
        return true;
    recipe_locate_error(recipe, "output", error);
    const char *launcher = output->world->launched_size == 1 ? launcher_without_mpi() : NULL;
    if (launcher)
        error_append(error, pool_format(output->pool,
                                        "; %s has started copies that know nothing of each other, so to train as "
                                        "one job, use mpirun or srun --mpi=pmix",
                                        launcher));
    return false;
}

/* Rank 0 takes the lock, and the others join it with its lease. */
bool run_output_lock(RunOutput *output, Error *error)
{
    const World *world = output->world;
    bool locked = world->rank != 0 || folder_create_and_lock(output, error);
    if (!world_all_ok(world, locked, error))
        return false;
    Lease lease = output->lock.lease;
    world_broadcast(world, 0, &lease, sizeof lease);
    bool joined =
        world->rank == 0 || folder_lock_join(output->pool, output->job->recipe.output, &lease, &output->lock, error);
    return world_all_ok(world, joined, error);
}

/* Another job may have come and gone while this one was loading. */
bool run_output_lock_new(RunOutput *output, Error *error)
{
    if (!run_output_lock(output, error))
        return false;
    CheckpointList list;
    bool ok = run_list_checkpoints(output->pool, output->lock.path, &list, error);
    if (ok && list.count)
        ok = FAIL_INPUT(error, "another job has just written to %s; run again to resume it", output->lock.user_path);
    return world_all_ok(output->world, ok, error);
}

static void notice_log(const RunOutput *output, const char *notice)
{
    Pool pool = {0};
    log_notice(output->log, "%s", folder_lock_rewrite_paths(&pool, &output->lock, notice));
    pool_free(&pool);
}

void run_output_log_notices(const RunOutput *output, StringList notices)
{
    for (int i = 0; i < notices.count; i++)
        notice_log(output, notices.items[i]);
}

void run_output_reword_error(const RunOutput *output, Error *error)
{
    if (!output->lock.path)
        return;
    Pool pool = {0};
    const char *message = folder_lock_rewrite_paths(&pool, &output->lock, error->message);
    snprintf(error->message, sizeof error->message, "%s", message);
    pool_free(&pool);
}

const char *run_output_checkpoint_path(Pool *pool, const RunOutput *output, int64_t step)
{
    return run_checkpoint_path(pool, folder_lock_current_path(pool, &output->lock), step);
}

static bool damaged_move_aside(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    for (int i = start->checkpoint_index + 1; i < start->run_checkpoints.count; i++) {
        const char *folder = run_checkpoint_path(pool, output->lock.path, start->run_checkpoints.steps[i]);
        const char *aside = NULL;
        if (!folder_lock_check(&output->lock, error) || !file_move_aside(pool, folder, &aside, error))
            return false;
        notice_log(output, pool_format(pool, "the damaged checkpoint is set aside as %s", aside));
    }
    return true;
}

bool run_output_set_damaged_aside(RunOutput *output, const StartPoint *start, Error *error)
{
    bool ok = output->world->rank != 0 || damaged_move_aside(output, start, error);
    return world_all_ok(output->world, ok, error);
}

/* A run that begins with another model's weights lets no more users read its checkpoints than can read those. */
static bool checkpoints_inherit_permissions(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    ModelSource source = output->job->source;
    if (start->checkpoint) {
        const Checkpoint *parent = &start->checkpoint->stored;
        source = (ModelSource){.folder = parent->folder, .path = parent->folder, .checkpoint = *parent};
    } else if (!source_match_weights(pool, &(Log){0}, &output->job->pretrained_part, &source, error)) {
        return false;
    }
    const char *folder = path_join(pool, output->lock.path, CHECKPOINTS_FOLDER);
    Permissions permissions = source_permissions(pool, &source, folder);
    permissions_restrict(permissions, folder);
    source_permissions_log(output->log, permissions, folder_lock_rewrite_paths(pool, &output->lock, folder));
    return true;
}

/* A LoRA run is of no use without its base, so it keeps hard links to one that another run may prune. */
static bool base_pin(RunOutput *output, Error *error)
{
    Pool *pool = output->pool;
    const ModelSource *base = source_base(&output->job->source);
    if (!output->job->model.lora || !base->checkpoint.manifest || !manifest_is_trained(base->checkpoint.manifest))
        return true;
    const char *pin = path_join(pool, output->lock.path, BASE_PIN_FOLDER);
    ModelSource pinned;
    if (path_exists(pin) && source_open(pool, &(Log){0}, "", pin, NULL, &pinned, &(Error){0}) &&
        strcmp(source_index_digest(&pinned), source_index_digest(base)) == 0)
        return true;
    const char *partial = pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, pin);
    if (!folder_remove(partial, error) || !checkpoint_link_files(pool, &base->checkpoint, partial, error))
        return false;
    if (path_exists(partial))
        return folder_remove(pin, error) && file_rename(partial, pin, error);
    notice_log(output, pool_format(pool,
                                   "warning: the base %s cannot be linked into the output, and this run is lost if its "
                                   "own run prunes it; keep a copy, or an export from minx-convert",
                                   base->name));
    return true;
}

static bool checkpoints_folder_prepare(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    StringList notices = {0};
    bool ok = run_folder_create(run, error) && retention_remove_partial(pool, run, &notices, error);
    run_output_log_notices(output, notices);
    if (!ok || !base_pin(output, error))
        return false;
    if (start->resumes) {
        output->saved = retention_list_saved(pool, start->run_checkpoints.steps, start->checkpoint_index + 1);
        return true;
    }
    bool is_fork = start->checkpoint != NULL;
    if ((is_fork || output->job->recipe.from) && !checkpoints_inherit_permissions(output, start, error))
        return false;
    if (!is_fork)
        return true;
    const char *parent_path = json_string_value(json_object_get(start->progress.forked_from, "checkpoint"));
    return fork_parent_pin(run, parent_path, start->checkpoint, error);
}

/* A log without a checkpoint is that of an earlier attempt. */
static bool stale_log_move_aside(RunOutput *output, const char *name, const char *noun, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    const char *path = path_join(pool, run, name);
    if (!path_size(path))
        return true;
    const char *aside = NULL;
    if (!file_move_aside(pool, path, &aside, error))
        return false;
    notice_log(output, pool_format(pool, "%s has no checkpoint to resume from; its earlier %s are now in %s", run, noun,
                                   aside));
    return true;
}

static bool resolved_recipe_write(const RunOutput *output, const StartPoint *start, Error *error)
{
    const TrainJob *job = output->job;
    json_t *resolved = recipe_write(&job->recipe, job->model.config, start->progress.forked_from);
    const char *path = path_join(output->pool, output->lock.path, RESOLVED_RECIPE);
    return yaml_write(path, json_own(output->pool, resolved), error);
}

static bool metrics_and_lineage_open(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    TrainMetrics *metrics = &output->metrics;
    if (!start->resumes && !stale_log_move_aside(output, METRICS_FILE, "metrics", error))
        return false;
    if (!train_metrics_open(pool, output->lock.path, start->progress.step, output->saved, metrics, error))
        return false;
    /* The job that lost the lock to this one may still have the file open. */
    if (output->lock.has_evicted && !guarded_file_detach(pool, &metrics->file, error))
        return false;
    if (!lineage_open(pool, start, sha256_peek(&metrics->hash), &output->lineage, error))
        return false;
    if (output->lineage.metrics_changed)
        notice_log(output,
                   pool_format(pool, "warning: %s has changed since step %lld was saved; later checkpoints record that",
                               metrics->file.path, (long long)start->progress.step));
    return true;
}

/* The samples hold the prompts, so they are for those who can read all of the recipe's data. */
static bool samples_open(RunOutput *output, const StartPoint *start, Error *error)
{
    const Recipe *recipe = &output->job->recipe;
    const char *run = output->lock.path;
    const char *path = path_join(output->pool, run, SAMPLES_FILE);
    Permissions permissions = {READABLE_BY_ALL};
    bool has_grpo = false;
    for (int i = 0; i < recipe->curriculum.count; i++)
        has_grpo |= recipe->curriculum.stages[i].objective.kind == OBJECTIVE_GRPO;
    for (int i = 0; has_grpo && i < recipe->data.names.count; i++) {
        const DataSource *source = &recipe->data.sources[i];
        Permissions of_source = permissions_intersect(input_files_permissions(source->files, run),
                                                      input_files_permissions(source->validation_files, run));
        permissions = permissions_intersect(permissions, of_source);
    }
    if (!start->resumes && !stale_log_move_aside(output, SAMPLES_FILE, "samples", error))
        return false;
    if (!has_grpo && !path_exists(path))
        return true;
    if (!path_exists(path))
        source_permissions_log(output->log, permissions, folder_lock_rewrite_paths(output->pool, &output->lock, path));
    return sample_log_open(output->pool, path, start->progress.step, permissions, &output->samples, error) &&
           (!output->lock.has_evicted || guarded_file_detach(output->pool, &output->samples, error));
}

bool run_output_begin(RunOutput *output, const StartPoint *start, Error *error)
{
    bool ok = true;
    if (output->world->rank == 0)
        ok = folder_lock_check(&output->lock, error) && checkpoints_folder_prepare(output, start, error) &&
             resolved_recipe_write(output, start, error) && metrics_and_lineage_open(output, start, error) &&
             samples_open(output, start, error);
    return world_all_ok(output->world, ok, error);
}

static bool log_restore(const RunOutput *output, GuardedFile *file, Error *error)
{
    Pool pool = {0};
    const char *aside = NULL;
    bool ok = guarded_file_restore(&pool, file, &aside, error);
    if (aside)
        notice_log(output,
                   pool_format(&pool, "%s was edited during the run, and has been restored; the edit is now in %s",
                               file->path, aside));
    pool_free(&pool);
    return ok;
}

static bool samples_log(RunOutput *output, const StepMetrics *metrics, Error *error)
{
    GuardedFile *file = &output->samples;
    bool ok = log_restore(output, file, error);
    for (int split = 0; ok && metrics && split < SAMPLE_SPLITS; split++)
        ok = guarded_file_append(file, metrics->sample_lines[split], error);
    return ok;
}

bool run_output_log_step(RunOutput *output, const StepMetrics *metrics, Error *error)
{
    return folder_lock_check(&output->lock, error) && (!output->samples.path || samples_log(output, metrics, error)) &&
           log_restore(output, &output->metrics.file, error) &&
           (!metrics || train_metrics_append(&output->metrics, metrics, error));
}

bool run_output_sync_logs(const RunOutput *output, Error *error)
{
    return guarded_file_sync(&output->metrics.file, error) &&
           (!output->samples.path || guarded_file_sync(&output->samples, error));
}
