#include "models/training/run_output.h"

#include "core/config/json.h"
#include "core/config/yaml.h"
#include "data/files/paths.h"
#include "models/training/checkpoint/fork_parent.h"
#include "models/weights/sources/permissions.h"
#include "parallel/launcher.h"

static bool lock_take(RunOutput *output, Error *error)
{
    const Recipe *recipe = &output->job->recipe;
    if (!folder_create(recipe->output, error))
        error->kind = ERROR_INPUT;
    else if (folder_lock(output->pool, output->log, recipe->output, &output->lock, error))
        return true;
    recipe_locate_error(recipe, "output", error);
    const char *copier = output->world->launched_size == 1 ? launcher_without_mpi() : NULL;
    if (copier)
        error_append(error, pool_format(output->pool,
                                        "; %s has started copies that know nothing of each other, so to train as "
                                        "one job, use mpirun or srun --mpi=pmix",
                                        copier));
    return false;
}

bool run_output_lock(RunOutput *output, Error *error)
{
    const World *world = output->world;
    if (!world_all_ok(world, world->rank != 0 || lock_take(output, error), error))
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
    CheckpointList list;
    if (!run_output_lock(output, error))
        return false;
    bool ok = run_list_checkpoints(output->pool, output->lock.path, &list, error) &&
              (!list.count ||
               FAIL_INPUT(error, "another job has just written to %s; run again to resume it", output->lock.user_path));
    return world_all_ok(output->world, ok, error);
}

void run_output_log_notices(const RunOutput *output, StringList notices)
{
    Pool pool = {0};
    for (int i = 0; i < notices.count; i++)
        log_notice(output->log, "%s", folder_lock_rewrite_paths(&pool, &output->lock, notices.items[i]));
    pool_free(&pool);
}

static void notice_give(const RunOutput *output, const char *notice)
{
    run_output_log_notices(output, (StringList){&notice, 1});
}

void run_output_reword_error(const RunOutput *output, Error *error)
{
    Pool pool = {0};
    if (output->lock.path)
        snprintf(error->message, sizeof error->message, "%s",
                 folder_lock_rewrite_paths(&pool, &output->lock, error->message));
    pool_free(&pool);
}

const char *run_output_checkpoint_path(Pool *pool, const RunOutput *output, int64_t step)
{
    return run_checkpoint_path(pool, folder_lock_current_path(pool, &output->lock), step);
}

bool run_output_set_damaged_aside(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    bool ok = true;
    for (int i = start->checkpoint_index + 1; ok && output->world->rank == 0 && i < start->run_checkpoints.count; i++) {
        const char *aside = NULL;
        ok = folder_lock_check(&output->lock, error) &&
             file_move_aside(pool, run_checkpoint_path(pool, output->lock.path, start->run_checkpoints.steps[i]),
                             &aside, error);
        if (ok)
            notice_give(output, pool_format(pool, "the damaged checkpoint is set aside as %s", aside));
    }
    return world_all_ok(output->world, ok, error);
}

/* For a run that begins with another model's weights. */
static bool checkpoints_restrict(RunOutput *output, const StartPoint *start, Error *error)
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
    Permissions permissions = source_audience(pool, &source, folder);
    permissions_restrict(permissions, folder);
    source_audience_log(output->log, permissions, folder_lock_rewrite_paths(pool, &output->lock, folder));
    return true;
}

static bool checkpoints_prepare(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    StringList notices = {0};
    bool ok = run_folder_create(run, error) && retention_remove_partial(pool, run, &notices, error);
    run_output_log_notices(output, notices);
    if (start->resumes)
        output->saved = retention_list_saved(pool, run, start->run_checkpoints.steps, start->checkpoint_index + 1);
    else if (start->checkpoint || output->job->recipe.from)
        ok = ok && checkpoints_restrict(output, start, error);
    if (!ok || start->resumes || !start->checkpoint)
        return ok;
    const char *parent = json_string_value(json_object_get(start->progress.forked_from, "checkpoint"));
    return fork_parent_pin(run, parent, start->checkpoint, error);
}

/* Metrics without a checkpoint are those of an earlier attempt. */
static bool stale_metrics_set_aside(RunOutput *output, Error *error)
{
    const char *run = output->lock.path;
    const char *path = path_join(output->pool, run, METRICS_FILE);
    const char *aside = NULL;
    if (!path_size(path))
        return true;
    if (!file_move_aside(output->pool, path, &aside, error))
        return false;
    notice_give(output,
                pool_format(output->pool, "%s has no checkpoint to resume from; its earlier metrics are now in %s", run,
                            aside));
    return true;
}

static bool records_open(RunOutput *output, const StartPoint *start, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    const TrainJob *job = output->job;
    json_t *resolved = json_own(pool, recipe_write(&job->recipe, job->model.config, start->progress.forked_from));
    if (!yaml_write(path_join(pool, run, RESOLVED_RECIPE), resolved, error) ||
        (!start->resumes && !stale_metrics_set_aside(output, error)) ||
        !train_metrics_open(pool, run, start->progress.step, output->saved, &output->metrics, error) ||
        (output->lock.has_evicted && !guarded_file_detach(pool, &output->metrics.file, error)) ||
        !lineage_open(pool, start, sha256_peek(&output->metrics.hash), &output->lineage, error))
        return false;
    if (output->lineage.metrics_changed)
        notice_give(output,
                    pool_format(pool,
                                "warning: %s has changed since step %lld was saved; later checkpoints record that",
                                output->metrics.file.path, (long long)start->progress.step));
    return true;
}

bool run_output_begin(RunOutput *output, const StartPoint *start, Error *error)
{
    bool ok =
        output->world->rank != 0 || (folder_lock_check(&output->lock, error) &&
                                     checkpoints_prepare(output, start, error) && records_open(output, start, error));
    return world_all_ok(output->world, ok, error);
}

bool run_output_log_step(RunOutput *output, const StepMetrics *record, Error *error)
{
    Pool pool = {0};
    GuardedFile *file = &output->metrics.file;
    const char *aside = NULL;
    bool ok = folder_lock_check(&output->lock, error) && guarded_file_restore(&pool, file, &aside, error) &&
              (!record || train_metrics_append(&output->metrics, record, error));
    if (aside)
        notice_give(output,
                    pool_format(&pool, "%s was edited during the run, and has been restored; the edit is now in %s",
                                file->path, aside));
    pool_free(&pool);
    return ok;
}
