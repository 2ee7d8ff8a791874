#include "models/training/output.h"

#include "core/json.h"
#include "core/yaml.h"
#include "data/paths.h"
#include "models/training/fork_parent.h"
#include "models/weights/source_audience.h"
#include "parallel/launcher.h"

static bool lock_take(RunOutput *output, Error *error)
{
    const Recipe *recipe = &output->job->recipe;
    if (!folder_create(recipe->output, error))
        error->kind = ERROR_INPUT;
    else if (folder_lock(output->pool, output->log, recipe->output, &output->lock, error))
        return true;
    recipe_locate(recipe, "output", error);
    const char *copier = output->world->launched_size == 1 ? launcher_of_copies() : NULL;
    if (copier)
        error_append(error, pool_format(output->pool,
                                        "; %s has started copies that know nothing of each other, so to train as "
                                        "one job, use mpirun or srun --mpi=pmix",
                                        copier));
    return false;
}

bool output_lock(RunOutput *output, Error *error)
{
    const World *world = output->world;
    if (!world_agree(world, world->rank != 0 || lock_take(output, error), error))
        return false;
    Lease lease = output->lock.lease;
    world_broadcast(world, 0, &lease, sizeof lease);
    bool joined =
        world->rank == 0 || folder_lock_join(output->pool, output->job->recipe.output, &lease, &output->lock, error);
    return world_agree(world, joined, error);
}

/* Another job may have come and gone while this one was loading. */
bool output_lock_new(RunOutput *output, Error *error)
{
    CheckpointList list;
    if (!output_lock(output, error))
        return false;
    bool ok = run_list_checkpoints(output->pool, output->lock.path, &list, error) &&
              (!list.count ||
               FAIL_INPUT(error, "another job has just written to %s; run again to resume it", output->lock.given));
    return world_agree(output->world, ok, error);
}

void output_notify(const RunOutput *output, Names notices)
{
    Pool pool = {0};
    for (int i = 0; i < notices.count; i++)
        log_notice(output->log, "%s", folder_lock_reword(&pool, &output->lock, notices.items[i]));
    pool_free(&pool);
}

static void notice_give(const RunOutput *output, const char *notice)
{
    output_notify(output, (Names){&notice, 1});
}

void output_reword(const RunOutput *output, Error *error)
{
    Pool pool = {0};
    if (output->lock.path)
        snprintf(error->message, sizeof error->message, "%s", folder_lock_reword(&pool, &output->lock, error->message));
    pool_free(&pool);
}

const char *output_checkpoint_name(Pool *pool, const RunOutput *output, int64_t step)
{
    return run_checkpoint_path(pool, folder_lock_name(pool, &output->lock), step);
}

bool output_set_damaged_aside(RunOutput *output, const Start *start, Error *error)
{
    Pool *pool = output->pool;
    bool ok = true;
    for (int i = start->own_index + 1; ok && output->world->rank == 0 && i < start->own.count; i++) {
        const char *aside = NULL;
        ok = folder_lock_check(&output->lock, error) &&
             file_set_aside(pool, run_checkpoint_path(pool, output->lock.path, start->own.steps[i]), &aside, error);
        if (ok)
            notice_give(output, pool_format(pool, "the damaged checkpoint is set aside as %s", aside));
    }
    return world_agree(output->world, ok, error);
}

/* For a run that begins with another model's weights. */
static bool checkpoints_restrict(RunOutput *output, const Start *start, Error *error)
{
    Pool *pool = output->pool;
    ModelSource source = output->job->source;
    if (start->snapshot) {
        const Checkpoint *parent = &start->snapshot->checkpoint;
        source = (ModelSource){.folder = parent->folder, .path = parent->folder, .checkpoint = *parent};
    } else if (!source_match_weights(pool, &(Log){0}, &output->job->inherited, &source, error)) {
        return false;
    }
    const char *folder = path_join(pool, output->lock.path, CHECKPOINTS_FOLDER);
    Audience audience = source_audience(pool, &source, folder);
    audience_restrict(audience, folder);
    source_audience_tell(output->log, audience, folder_lock_reword(pool, &output->lock, folder));
    return true;
}

static bool checkpoints_prepare(RunOutput *output, const Start *start, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    Names notices = {0};
    bool ok = run_create(run, error) && retention_clear_unfinished(pool, run, &notices, error);
    output_notify(output, notices);
    if (start->resumes)
        output->saved = retention_recall(pool, run, start->own.steps, start->own_index + 1);
    else if (start->snapshot || output->job->recipe.from)
        ok = ok && checkpoints_restrict(output, start, error);
    if (!ok || start->resumes || !start->snapshot)
        return ok;
    const char *parent = json_string_value(json_object_get(start->progress.forked_from, "checkpoint"));
    return fork_parent_hold(run, parent, start->snapshot, error);
}

/* Metrics without a checkpoint are those of an earlier attempt. */
static bool stale_metrics_set_aside(RunOutput *output, Error *error)
{
    const char *run = output->lock.path;
    const char *path = path_join(output->pool, run, METRICS_FILE);
    const char *aside = NULL;
    if (!path_size(path))
        return true;
    if (!file_set_aside(output->pool, path, &aside, error))
        return false;
    notice_give(output,
                pool_format(output->pool, "%s has no checkpoint to resume from; its earlier metrics are now in %s", run,
                            aside));
    return true;
}

static bool records_open(RunOutput *output, const Start *start, Error *error)
{
    Pool *pool = output->pool;
    const char *run = output->lock.path;
    const Job *job = output->job;
    json_t *resolved = json_own(pool, recipe_write(&job->recipe, job->model.config, start->progress.forked_from));
    if (!yaml_write(path_join(pool, run, RESOLVED_RECIPE), resolved, error) ||
        (!start->resumes && !stale_metrics_set_aside(output, error)) ||
        !metrics_open(pool, run, start->progress.step, output->saved, &output->metrics, error) ||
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

bool output_begin(RunOutput *output, const Start *start, Error *error)
{
    bool ok =
        output->world->rank != 0 || (folder_lock_check(&output->lock, error) &&
                                     checkpoints_prepare(output, start, error) && records_open(output, start, error));
    return world_agree(output->world, ok, error);
}

bool output_record(RunOutput *output, const StepRecord *record, Error *error)
{
    Pool pool = {0};
    GuardedFile *file = &output->metrics.file;
    const char *aside = NULL;
    bool ok = folder_lock_check(&output->lock, error) && guarded_file_restore(&pool, file, &aside, error) &&
              (!record || metrics_append(&output->metrics, record, error));
    if (aside)
        notice_give(output,
                    pool_format(&pool, "%s was edited during the run, and has been restored; the edit is now in %s",
                                file->path, aside));
    pool_free(&pool);
    return ok;
}
