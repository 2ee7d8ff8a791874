/* The pin is a hidden folder in the fork's run. It holds hard links to the parent checkpoint's files, and a record of
 * one line: the parent's fingerprint, a space, and its path. */
#include "models/training/checkpoint/fork_parent.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/permissions.h"
#include "models/weights/checkpoint/best_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"

/* The record is written last and removed first, so the links are whole while it exists. */
#define PIN_FOLDER ".minx-fork"
#define PIN_RECORD PIN_FOLDER "/parent"
#define PIN_LINKS PIN_FOLDER "/checkpoint"

/* A checkpoint lies at RUN/checkpoints/step-N. */
static const char *run_of_checkpoint(Pool *pool, const char *checkpoint)
{
    return path_parent(pool, path_parent(pool, checkpoint));
}

bool fork_names_checkpoint(Pool *pool, const char *fork, const char *checkpoint)
{
    const char *resolved = path_resolve(pool, path_without_best(pool, fork));
    return strcmp(resolved, checkpoint) == 0 || strcmp(resolved, run_of_checkpoint(pool, checkpoint)) == 0;
}

/* Returns NULL if the run has no record. */
static char *record_read(Pool *pool, const char *run)
{
    Text record;
    bool found = file_read(pool, path_join(pool, run, PIN_RECORD), MIB, &record, &(Error){0});
    return found && strchr(record.bytes, ' ') ? record.bytes : NULL;
}

/* Returns whether the checkpoint's run has been trained anew, so that it never passed through this state. */
static bool run_was_replaced(Pool *pool, const char *checkpoint, const char *fingerprint)
{
    FILE *metrics = fopen(path_join(pool, run_of_checkpoint(pool, checkpoint), METRICS_FILE), "re");
    if (!metrics)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, metrics) > 0)
        found = strstr(line, fingerprint) != NULL;
    free(line);
    fclose(metrics);
    return !found;
}

bool fork_parent_find(Pool *pool, const Recipe *recipe, ForkParent *parent, Error *error)
{
    *parent = (ForkParent){.folder = recipe->fork};
    char *record = record_read(pool, recipe->output);
    if (!record)
        return true;
    const char *fingerprint = strsep(&record, " ");
    const char *name = record;
    if (!fork_names_checkpoint(pool, recipe->fork, name) || run_was_replaced(pool, name, fingerprint))
        return true;
    parent->name = name;
    parent->folder = path_exists(name) ? name : path_join(pool, recipe->output, PIN_LINKS);
    if (!path_exists(parent->folder))
        return FAIL_INPUT(error,
                          "%s was begun as a fork of %s, which is gone; to fork another step, name its checkpoint",
                          recipe->output, name);
    return true;
}

static bool file_link(Pool *pool, const char *from, const char *to, const char *name)
{
    return linkat(AT_FDCWD, path_join(pool, from, name), AT_FDCWD, path_join(pool, to, name), AT_SYMLINK_FOLLOW) == 0;
}

bool checkpoint_link_files(Pool *pool, const Checkpoint *parent, const char *links, Error *error)
{
    if (!folder_create(links, error))
        return false;
    /* The links have the modes of the parent's files, but lie outside the folders that guard those. */
    const char *guarded = parent->folder;
    permissions_restrict(permissions_inherit((StringList){&guarded, 1}, links), links);

    bool linked = file_link(pool, parent->folder, links, CHECKPOINT_MANIFEST);
    for (int i = 0; linked && i < parent->file_count; i++)
        linked = file_link(pool, parent->folder, links, parent->files[i].name);
    for (int i = 0; linked && i < parent->asset_count; i++)
        linked = file_link(pool, parent->folder, links, parent->assets[i].name);
    return linked ? file_sync(links, error) : folder_remove(links, error);
}

bool fork_parent_pin(const char *run, const char *name, const TrainCheckpoint *parent, Error *error)
{
    Pool pool = {0};
    const char *existing = record_read(&pool, run);
    const char *record = pool_format(&pool, "%s %s", parent->fingerprint, name);
    bool ok = true;
    if (!existing || strcmp(existing, record) != 0)
        ok = fork_parent_unpin(run, error) &&
             checkpoint_link_files(&pool, &parent->stored, path_join(&pool, run, PIN_LINKS), error) &&
             file_write_atomic(path_join(&pool, run, PIN_RECORD), record, (int64_t)strlen(record), error);
    pool_free(&pool);
    return ok;
}

bool fork_parent_unpin(const char *run, Error *error)
{
    Pool pool = {0};
    bool ok = folder_remove(path_join(&pool, run, PIN_RECORD), error) &&
              folder_remove(path_join(&pool, run, PIN_FOLDER), error);
    pool_free(&pool);
    return ok;
}
