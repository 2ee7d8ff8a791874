#include "models/lock/run_lock.h"

#include "core/config/json.h"
#include "models/lock/drift.h"
#include "models/lock/lock_file.h"

/* Null if the run's lock is gone or cannot be read. */
static json_t *starting_weights_recall(Pool *pool, const TrainJob *job)
{
    json_t *own = NULL;
    Error unknown;
    bool read = lock_read(pool, path_join(pool, job->recipe.output, LOCK_FILE), &own, &unknown);
    return read && json_object_get(own, "starting_weights") ? json_object_get(own, "starting_weights") : json_null();
}

static bool starting_weights_find(LockContext site, const TrainJob *job, const StartPoint *start, bool verified,
                                  json_t **weights, Error *error)
{
    bool inherited = start->progress.forked_from ||
                     (start->resumes ? start->progress.started_from != NULL : job->recipe.from != NULL);
    if (!inherited || start->resumes) {
        *weights = inherited ? starting_weights_recall(site.pool, job)
                             : json_own(site.pool, json_pack("{s:I}", "seed", (json_int_t)job->recipe.seed));
        return true;
    }
    ModelSource source = job->source;
    bool opened = !start->checkpoint ||
                  source_open(site.pool, site.log, "", start->checkpoint->stored.folder, NULL, &source, error);
    return world_all_ok(site.world, opened, error) &&
           lock_hash_weights(site, &source, &job->pretrained_part, verified, weights, error);
}

/* The trainer finds it again, and gives the notices then. */
static bool start_preview(LockContext site, const TrainJob *job, StartPoint *start, Error *error)
{
    if (!world_all_ok(site.world, start_point_find(site.pool, job, &(Log){0}, start, error), error))
        return false;
    return world_max(site.world, start->resumes) == world_min(site.world, start->resumes) ||
           FAIL_INPUT(error, "only some ranks see checkpoints in %s; they must all share that folder",
                      job->recipe.output);
}

bool lock_of_run(LockContext site, const TrainJob *job, const StartPoint *start, json_t **lock, Error *error)
{
    StartPoint found;
    json_t *weights = NULL;
    if ((!start && !start_preview(site, job, &found, error)) ||
        !starting_weights_find(site, job, start ? start : &found, start != NULL, &weights, error))
        return false;
    *lock = lock_of_inputs(site, LOCK_OF_RUN, &job->model, &job->assets);
    json_object_set_new(*lock, "data", dataset_identity(&job->recipe.data));
    json_object_set(*lock, "starting_weights", weights);
    return true;
}

/* A copy and no renaming, so that the run has a lock at whatever moment it is killed. */
static bool lock_copy_aside(Pool *pool, const char *path, const char **aside, Error *error)
{
    Text text;
    int number = 0;
    do
        *aside = pool_format(pool, "%s.old-%d", path, ++number);
    while (path_exists(*aside));
    return file_read(pool, path, DOCUMENT_MAX_BYTES, &text, &(Error){0})
               ? file_write_atomic(*aside, text.bytes, text.size, error)
               : file_move_aside(pool, path, aside, error);
}

static bool lock_replace(LockContext site, const char *path, json_t *lock, int64_t first_step, Error *error)
{
    json_t *stamped = json_own(site.pool, json_copy(lock));
    json_object_set_new(stamped, "first_step", json_integer(first_step));
    if (path_is_absent(path))
        return json_write(path, stamped, error);

    json_t *earlier = NULL;
    Error unread;
    bool read = !path_is_folder(path) && lock_read(site.pool, path, &earlier, &unread);
    StringList drift = read ? lock_drift_list(site.pool, earlier, lock) : (StringList){0};
    json_t *since = json_object_get(earlier, "first_step");
    /* A run that has gone back to before the lock's first step needs a new one too. */
    if (!drift.count && json_is_integer(since) && json_integer_value(since) <= first_step)
        return true;
    const char *aside = NULL;
    if (!lock_copy_aside(site.pool, path, &aside, error) || !json_write(path, stamped, error))
        return false;
    for (int i = 0; i < drift.count; i++)
        log_notice(site.log, "%s", drift.items[i]);
    log_notice(site.log, "%s now describes the steps from %lld on; the %s lock is kept as %s", path,
               (long long)first_step, read ? "earlier" : "unreadable", aside);
    return true;
}

bool lock_save_in_run(LockContext site, const char *run, json_t *lock, int64_t first_step, Error *error)
{
    const char *path = path_join(site.pool, run, LOCK_FILE);
    return world_all_ok(site.world, site.world->rank != 0 || lock_replace(site, path, lock, first_step, error), error);
}
