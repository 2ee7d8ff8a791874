#include "models/training/checkpoint/fork_parent.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/permissions.h"
#include "models/weights/checkpoint/run_folder.h"

/* In the run's folder. The record is written last and removed first, so the links are whole while it exists. */
#define HELD ".minx-fork"
#define HELD_RECORD HELD "/parent"
#define HELD_LINKS HELD "/checkpoint"

bool fork_names_checkpoint(Pool *pool, const char *fork, const char *checkpoint)
{
    const char *asked = path_resolve(pool, fork);
    return strcmp(asked, checkpoint) == 0 || strcmp(asked, path_parent(pool, path_parent(pool, checkpoint))) == 0;
}

/* The parent's fingerprint, a space, and its checkpoint's path; or NULL. */
static char *record_read(Pool *pool, const char *run)
{
    Text record;
    bool found = file_read(pool, path_join(pool, run, HELD_RECORD), MIB, &record, &(Error){0});
    return found && strchr(record.bytes, ' ') ? record.bytes : NULL;
}

/* Whether the checkpoint's run has been trained anew, so that it never passed through this state. */
static bool run_was_replaced(Pool *pool, const char *checkpoint, const char *fingerprint)
{
    FILE *metrics = fopen(path_join(pool, path_parent(pool, path_parent(pool, checkpoint)), METRICS_FILE), "re");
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
    char *name = record_read(pool, recipe->output);
    *parent = (ForkParent){.folder = recipe->fork};
    if (!name)
        return true;
    const char *fingerprint = strsep(&name, " ");
    if (!fork_names_checkpoint(pool, recipe->fork, name) || run_was_replaced(pool, name, fingerprint))
        return true;
    *parent =
        (ForkParent){.name = name, .folder = path_exists(name) ? name : path_join(pool, recipe->output, HELD_LINKS)};
    return path_exists(parent->folder) ||
           FAIL_INPUT(error, "%s was begun as a fork of %s, which is gone; to fork another step, name its checkpoint",
                      recipe->output, name);
}

static bool file_link(Pool *pool, const char *from, const char *to, const char *name)
{
    return linkat(AT_FDCWD, path_join(pool, from, name), AT_FDCWD, path_join(pool, to, name), AT_SYMLINK_FOLLOW) == 0;
}

/* The links have the modes of the parent's files, but lie outside the folders that guard those. */
static bool links_folder_create(const char *links, const Checkpoint *parent, Error *error)
{
    if (!folder_create(links, error))
        return false;
    permissions_restrict(permissions_inherit((StringList){(const char *[]){parent->folder}, 1}, links), links);
    return true;
}

static bool files_link(Pool *pool, const Checkpoint *parent, const char *links)
{
    bool linked = file_link(pool, parent->folder, links, CHECKPOINT_MANIFEST);
    for (int i = 0; linked && i < parent->file_count; i++)
        linked = file_link(pool, parent->folder, links, parent->files[i].name);
    for (int i = 0; linked && i < parent->asset_count; i++)
        linked = file_link(pool, parent->folder, links, parent->assets[i].name);
    return linked;
}

bool fork_parent_pin(const char *run, const char *name, const TrainCheckpoint *parent, Error *error)
{
    Pool pool = {0};
    const char *held = record_read(&pool, run);
    const char *record = pool_format(&pool, "%s %s", parent->fingerprint, name);
    const char *links = path_join(&pool, run, HELD_LINKS);
    bool ok = (held && strcmp(held, record) == 0) ||
              (fork_parent_unpin(run, error) && links_folder_create(links, &parent->stored, error) &&
               (files_link(&pool, &parent->stored, links) ? file_sync(links, error) : folder_remove(links, error)) &&
               file_write_atomic(path_join(&pool, run, HELD_RECORD), record, (int64_t)strlen(record), error));
    pool_free(&pool);
    return ok;
}

bool fork_parent_unpin(const char *run, Error *error)
{
    Pool pool = {0};
    bool ok =
        folder_remove(path_join(&pool, run, HELD_RECORD), error) && folder_remove(path_join(&pool, run, HELD), error);
    pool_free(&pool);
    return ok;
}
