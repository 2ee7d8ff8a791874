/* Builds a training run's lock, and keeps the file up to date across resumes. */
#include "models/lock/run_lock.h"

#include "core/config/json.h"
#include "models/lock/drift.h"
#include "models/lock/lock_file.h"
#include "models/weights/sources/base_record.h"

/* Returns JSON's null if the run's lock is gone or cannot be read. */
static json_t *starting_weights_from_lock(Pool *pool, const TrainJob *job)
{
    json_t *lock = NULL;
    if (!lock_read(pool, path_join(pool, job->recipe.output, LOCK_FILE), &lock, &(Error){0}))
        return json_null();
    json_t *weights = json_object_get(lock, "starting_weights");
    return weights ? weights : json_null();
}

static bool starting_weights_find(LockContext context, const TrainJob *job, const StartPoint *start, bool verified,
                                  json_t **weights, Error *error)
{
    bool is_pretrained = start->resumes ? start->progress.started_from != NULL : job->recipe.from != NULL;
    if (!is_pretrained && !start->progress.forked_from) {
        *weights = json_own(context.pool, json_pack("{s:I}", "seed", (json_int_t)job->recipe.seed));
        return true;
    }
    if (start->resumes) {
        *weights = starting_weights_from_lock(context.pool, job);
        return true;
    }
    if (job->model.lora && !job->source.lora && !start->checkpoint)
        return lock_hash_base(context, &job->source, &job->pretrained_part, weights, error);
    ModelSource source = job->source;
    bool opened = !start->checkpoint ||
                  source_open(context.pool, context.log, "", start->checkpoint->stored.folder, NULL, &source, error);
    return world_all_ok(context.world, opened, error) &&
           lock_hash_weights(context, &source, job->model.lora ? &job->model : &job->pretrained_part, verified, weights,
                             error);
}

/* Finds where the run would start, silently: the trainer finds it again, and logs the notices then. */
static bool start_preview(LockContext context, const TrainJob *job, StartPoint *start, Error *error)
{
    if (!world_all_ok(context.world, start_point_find(context.pool, job, &(Log){0}, start, error), error))
        return false;
    return world_max(context.world, start->resumes) == world_min(context.world, start->resumes) ||
           FAIL_INPUT(error, "only some ranks see checkpoints in %s; they must all share that folder",
                      job->recipe.output);
}

bool lock_of_run(LockContext context, const TrainJob *job, const StartPoint *start, json_t **lock, Error *error)
{
    StartPoint found;
    json_t *weights = NULL;
    bool is_loaded = start != NULL;
    if (!is_loaded && !start_preview(context, job, &found, error))
        return false;
    if (!starting_weights_find(context, job, is_loaded ? start : &found, is_loaded, &weights, error))
        return false;
    json_t *base = NULL;
    if (job->model.lora && !lock_hash_base(context, &job->source, &job->pretrained_part, &base, error))
        return false;
    *lock = lock_of_inputs(context, LOCK_OF_RUN, &job->model, &job->assets);
    if (base)
        json_object_set(*lock, BASE_KEY, base);
    json_object_set_new(*lock, "data", dataset_identity(&job->recipe.data));
    json_object_set(*lock, "starting_weights", weights);
    return true;
}

const json_t *lock_find_data(Pool *pool, const json_t *given, const char *run)
{
    if (json_object_get(given, "data"))
        return json_object_get(given, "data");
    json_t *lock = NULL;
    return lock_read(pool, path_join(pool, run, LOCK_FILE), &lock, &(Error){0}) ? json_object_get(lock, "data") : NULL;
}

/* Copies the lock and does not rename it, so that the run has one at whatever moment it is killed. */
static bool lock_back_up(Pool *pool, const char *path, const char **backup, Error *error)
{
    Text text;
    int number = 0;
    do
        *backup = pool_format(pool, "%s.old-%d", path, ++number);
    while (path_exists(*backup));
    return file_read(pool, path, DOCUMENT_MAX_BYTES, &text, &(Error){0})
               ? file_write_atomic(*backup, text.bytes, text.size, error)
               : file_move_aside(pool, path, backup, error);
}

static bool lock_replace(LockContext context, const char *path, json_t *lock, int64_t first_step, Error *error)
{
    json_t *with_step = json_own(context.pool, json_copy(lock));
    json_object_set_new(with_step, "first_step", json_integer(first_step));
    if (path_is_absent(path))
        return json_write(path, with_step, error);

    json_t *earlier = NULL;
    Error ignored;
    bool read = !path_is_folder(path) && lock_read(context.pool, path, &earlier, &ignored);
    StringList drift = read ? lock_drift_list(context.pool, earlier, lock) : (StringList){0};
    json_t *earlier_first_step = json_object_get(earlier, "first_step");
    /* A run that has gone back to before the lock's first step needs a new one too. */
    if (!drift.count && json_is_integer(earlier_first_step) && json_integer_value(earlier_first_step) <= first_step)
        return true;
    const char *backup = NULL;
    if (!lock_back_up(context.pool, path, &backup, error) || !json_write(path, with_step, error))
        return false;
    for (int i = 0; i < drift.count; i++)
        log_notice(context.log, "%s", drift.items[i]);
    log_notice(context.log, "%s now describes the steps from %lld on; the %s lock is kept as %s", path,
               (long long)first_step, read ? "earlier" : "unreadable", backup);
    return true;
}

bool lock_save_in_run(LockContext context, const char *run, json_t *lock, int64_t first_step, Error *error)
{
    const char *path = path_join(context.pool, run, LOCK_FILE);
    return world_all_ok(context.world, context.world->rank != 0 || lock_replace(context, path, lock, first_step, error),
                        error);
}
