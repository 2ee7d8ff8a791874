#include "models/training/fork_parent.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* In the run's folder. The record is written last and removed first, so the links are whole while it exists. */
#define HELD ".minx-fork"
#define HELD_RECORD HELD "/parent"
#define HELD_LINKS HELD "/checkpoint"

bool fork_names_checkpoint(Pool *pool, const char *fork, const char *checkpoint)
{
    const char *asked = path_resolve(pool, fork);
    return strcmp(asked, checkpoint) == 0 || strcmp(asked, path_parent(pool, path_parent(pool, checkpoint))) == 0;
}

static const char *record_read(Pool *pool, const char *run)
{
    Text record;
    return file_read(pool, path_join(pool, run, HELD_RECORD), MIB, &record, &(Error){0}) ? record.bytes : NULL;
}

bool fork_parent_find(Pool *pool, const Recipe *recipe, ForkParent *parent, Error *error)
{
    const char *name = record_read(pool, recipe->output);
    *parent = (ForkParent){.folder = recipe->fork};
    if (!name || !fork_names_checkpoint(pool, recipe->fork, name))
        return true;
    const char *links = path_join(pool, recipe->output, HELD_LINKS);
    *parent = (ForkParent){.name = name, .folder = path_exists(links) ? links : name};
    return path_exists(parent->folder) ||
           FAIL_INPUT(error, "%s was begun as a fork of %s, which is gone; to fork another step, name its checkpoint",
                      recipe->output, name);
}

static bool file_link(Pool *pool, const char *from, const char *to, const char *name)
{
    return linkat(AT_FDCWD, path_join(pool, from, name), AT_FDCWD, path_join(pool, to, name), AT_SYMLINK_FOLLOW) == 0;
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

bool fork_parent_hold(const char *run, const char *name, const Checkpoint *parent, Error *error)
{
    Pool pool = {0};
    const char *held = record_read(&pool, run);
    const char *links = path_join(&pool, run, HELD_LINKS);
    bool ok = (held && strcmp(held, name) == 0) ||
              (fork_parent_release(run, error) && folder_create(links, error) &&
               (files_link(&pool, parent, links) ? file_sync(links, error) : folder_remove(links, error)) &&
               file_replace(path_join(&pool, run, HELD_RECORD), name, (int64_t)strlen(name), error));
    pool_free(&pool);
    return ok;
}

bool fork_parent_release(const char *run, Error *error)
{
    Pool pool = {0};
    bool ok =
        folder_remove(path_join(&pool, run, HELD_RECORD), error) && folder_remove(path_join(&pool, run, HELD), error);
    pool_free(&pool);
    return ok;
}
