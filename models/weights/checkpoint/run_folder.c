/* Names and lists the files in a run's folder. */
#include "models/weights/checkpoint/run_folder.h"

#include <stdlib.h>
#include <string.h>

#include "models/weights/checkpoint/best_checkpoint.h"
#include "parallel/checkpoint/checkpoint.h"

#define STEP_PREFIX "step-"
#define EVENTS_PREFIX "events.out.tfevents."

bool run_folder_create(const char *run, Error *error)
{
    Pool pool = {0};
    bool ok = folder_create(path_join(&pool, run, CHECKPOINTS_FOLDER), error);
    pool_free(&pool);
    return ok;
}

const char *run_checkpoint_path(Pool *pool, const char *run, int64_t step)
{
    return path_join(pool, run, pool_format(pool, CHECKPOINTS_FOLDER "/" STEP_PREFIX "%08lld", (long long)step));
}

static int steps_compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

bool run_list_checkpoints(Pool *pool, const char *run, CheckpointList *list, Error *error)
{
    *list = (CheckpointList){0};
    StringList names = {0};
    const char *folder = path_join(pool, run, CHECKPOINTS_FOLDER);
    if (!path_is_absent(folder) && !folder_list(pool, folder, &names, error))
        return false;
    for (int i = 0; i < names.count; i++) {
        if (strncmp(names.items[i], STEP_PREFIX, strlen(STEP_PREFIX)) != 0)
            continue;
        /* Only names that MINX itself would write count: a user's "step-00000500-best" is left alone. */
        int64_t step = strtoll(names.items[i] + strlen(STEP_PREFIX), NULL, 10);
        const char *canonical = run_checkpoint_path(pool, run, step);
        const char *path = path_join(pool, folder, names.items[i]);
        if (strcmp(path, pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, canonical)) == 0)
            POOL_APPEND(pool, list->partial.items, list->partial.count, path);
        else if (strcmp(path, canonical) != 0)
            continue;
        else if (path_is_folder(path) && path_is_absent(path_join(pool, path, CHECKPOINT_MANIFEST)))
            POOL_APPEND(pool, list->without_manifest.items, list->without_manifest.count, path);
        else
            POOL_APPEND(pool, list->steps, list->count, step);
    }
    if (list->count)
        qsort(list->steps, (size_t)list->count, sizeof *list->steps, steps_compare);
    return true;
}

bool path_is_run_or_checkpoint(const char *path)
{
    Pool pool = {0};
    bool found = path_exists(path_join(&pool, path, CHECKPOINT_MANIFEST)) ||
                 path_is_folder(path_join(&pool, path, CHECKPOINTS_FOLDER));
    pool_free(&pool);
    return found;
}

bool run_find_checkpoint(Pool *pool, const char *path, const char **checkpoint, Error *error)
{
    if (!path_resolve_best(pool, &(Log){0}, &path, error))
        return false;
    *checkpoint = path;
    if (path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)))
        return true;
    CheckpointList list;
    if (!run_list_checkpoints(pool, path, &list, error))
        return false;
    if (!list.count)
        return FAIL_INPUT(error,
                          "%s %s; give a run's folder or one of its " CHECKPOINTS_FOLDER "/" STEP_PREFIX "* folders",
                          path, path_exists(path) ? "holds no complete checkpoint" : "does not exist");
    *checkpoint = run_checkpoint_path(pool, path, list.steps[list.count - 1]);
    return true;
}

static const char *events_path(Pool *pool, const char *run, int64_t number)
{
    return path_join(pool, run, pool_format(pool, EVENTS_PREFIX "%08lld.minx", (long long)number));
}

bool run_list_tensorboard_files(Pool *pool, const char *run, StringList *paths, const char **next, Error *error)
{
    *paths = (StringList){0};
    StringList names;
    int64_t last = 0;
    if (!folder_list(pool, run, &names, error))
        return false;
    for (int i = 0; i < names.count; i++) {
        const char *path = path_join(pool, run, names.items[i]);
        int64_t number = strtoll(names.items[i] + strnlen(names.items[i], strlen(EVENTS_PREFIX)), NULL, 10);
        if (number < INT64_MAX && strcmp(path, events_path(pool, run, number)) == 0) {
            POOL_APPEND(pool, paths->items, paths->count, path);
            last = max_i64(last, number);
        }
    }
    *next = events_path(pool, run, last + 1);
    return true;
}
