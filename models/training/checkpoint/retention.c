#include "models/training/checkpoint/retention.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "models/training/checkpoint/train_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"

static StringList manifest_names(Pool *pool, const Checkpoint *checkpoint)
{
    StringList names = {0};
    POOL_APPEND(pool, names.items, names.count, CHECKPOINT_MANIFEST);
    for (int i = 0; i < checkpoint->file_count; i++)
        POOL_APPEND(pool, names.items, names.count, checkpoint->files[i].name);
    for (int i = 0; i < checkpoint->asset_count; i++)
        POOL_APPEND(pool, names.items, names.count, checkpoint->assets[i].name);
    string_list_sort(names);
    return names;
}

/* How a checkpoint's folder shows that someone else has a use for it, or NULL. With no `listed`, any plain file may be
 * ours. The mode decides on write protection, since root may write anywhere. */
static const char *foreign_use_find(Pool *pool, const char *folder, const StringList *listed, StringList *entries)
{
    struct stat status;
    if (lstat(folder, &status) != 0 || !S_ISDIR(status.st_mode))
        return "it is not a plain folder";
    DIR *listing = opendir(folder);
    if (!listing)
        return strerror(errno);
    const char *use = status.st_mode & S_IWUSR ? NULL : "it is write-protected";
    for (const struct dirent *entry; !use && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        if (fstatat(dirfd(listing), name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
            (listed && !string_list_bsearch(*listed, name)))
            use = pool_format(pool, "it holds %s, which MINX did not write", name);
        else if (!(status.st_mode & S_IWUSR))
            use = pool_format(pool, "its %s is write-protected", name);
        POOL_APPEND(pool, entries->items, entries->count, pool_format(pool, "%s", name));
    }
    closedir(listing);
    return use;
}

static bool entry_remove(const char *path, Error *error)
{
    return remove(path) == 0 || errno == ENOENT || FAIL_RUN(error, "cannot remove %s: %s", path, strerror(errno));
}

/* Only the given files, so that one which has just arrived survives. The manifest goes last, since it tells the next
 * start which files are ours. */
static bool entries_remove(Pool *pool, const char *folder, StringList entries, Error *error)
{
    for (int i = 0; i < entries.count; i++)
        if (strcmp(entries.items[i], CHECKPOINT_MANIFEST) != 0 &&
            !entry_remove(path_join(pool, folder, entries.items[i]), error))
            return false;
    return entry_remove(path_join(pool, folder, CHECKPOINT_MANIFEST), error) && entry_remove(folder, error);
}

static bool leftover_set_aside(Pool *pool, const char *folder, const char *reason, StringList *notices, Error *error)
{
    const char *aside = NULL;
    if (!file_move_aside(pool, folder, &aside, error))
        return false;
    POOL_APPEND(pool, notices->items, notices->count, pool_format(pool, "%s is left alone: %s", aside, reason));
    return true;
}

bool retention_remove_partial(Pool *pool, const char *run, StringList *notices, Error *error)
{
    CheckpointList list;
    if (!run_list_checkpoints(pool, run, &list, error))
        return false;
    for (int i = 0; i < list.partial.count; i++) {
        const char *folder = list.partial.items[i];
        Checkpoint checkpoint;
        Error failure;
        bool has_manifest = checkpoint_open(pool, folder, &checkpoint, &failure);
        StringList listed = has_manifest ? manifest_names(pool, &checkpoint) : (StringList){0};
        StringList entries = {0};
        const char *reason = foreign_use_find(pool, folder, has_manifest ? &listed : NULL, &entries);
        if (!reason && !entries_remove(pool, folder, entries, &failure))
            reason = failure.message;
        if (reason && !leftover_set_aside(pool, folder, reason, notices, error))
            return false;
    }
    return true;
}

/* 0 if its manifest cannot be read. */
static int64_t checkpoint_keep(const char *run, int64_t step)
{
    Pool pool = {0};
    TrainCheckpoint snapshot;
    Recipe own;
    Error error;
    bool known = train_checkpoint_open(&pool, run_checkpoint_path(&pool, run, step), &snapshot, &error) &&
                 recipe_read(&pool, snapshot.recipe, &own, &error);
    pool_free(&pool);
    return known ? own.checkpoint.keep : 0;
}

/* The start that saved a checkpoint has also kept all that are older. */
SavedSteps retention_list_saved(Pool *pool, const char *run, const int64_t *steps, int count)
{
    SavedSteps saved = {0};
    for (int i = 0; i < count; i++)
        POOL_APPEND(pool, saved.items, saved.count,
                    ((SavedStep){.step = steps[i], .loss = NAN, .validation_loss = NAN}));
    int64_t keep = 0;
    for (int i = count; i-- > 0;) {
        keep = max_i64(keep, checkpoint_keep(run, steps[i]));
        saved.items[i].keep = keep;
    }
    return saved;
}

/* Removes the checkpoint and gives NULL, or gives the reason why it stays, which is empty if it goes without saying. */
static const char *checkpoint_discard(Pool *pool, const char *folder, int64_t kept_under, const Recipe *recipe)
{
    TrainCheckpoint snapshot;
    Recipe own;
    Error error;
    if (!train_checkpoint_open(pool, folder, &snapshot, &error) ||
        !checkpoint_verify_manifest(&snapshot.stored, &error) || !recipe_read(pool, snapshot.recipe, &own, &error))
        return "its manifest is not as MINX wrote it";
    if (curriculum_ends_stage(&own.curriculum, snapshot.step))
        return "";
    if (kept_under > recipe->checkpoint.keep)
        return pool_format(pool, "it was kept under checkpoint.keep %lld", (long long)kept_under);
    StringList listed = manifest_names(pool, &snapshot.stored), entries = {0};
    const char *use = foreign_use_find(pool, folder, &listed, &entries);
    if (use)
        return use;
    if (!checkpoint_verify_assets(&snapshot.stored, &error))
        return "one of its files has been changed";

    /* Renamed first, so that a kill cannot leave a checkpoint whose files are gone. */
    const char *doomed = pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, folder);
    if (file_rename(folder, doomed, &error) && entries_remove(pool, doomed, entries, &error))
        return NULL;
    const char *aside = NULL;
    if (path_is_absent(folder) && file_move_aside(pool, doomed, &aside, &(Error){0}))
        return pool_format(pool, "%s; the rest is now %s", error.message, aside);
    return pool_format(pool, "%s", error.message);
}

/* The steps of the checkpoints with the lowest losses. Of equals, the later one counts. */
typedef struct {
    int64_t by_validation, by_training;
} Best;

/* A validation loss says more, so the training loss keeps only a checkpoint that has none. */
static Best best_find(const SavedSteps *saved)
{
    Best best = {0};
    double least_validation = INFINITY, least_training = INFINITY;
    for (const SavedStep *item = saved->items; item < saved->items + saved->count; item++) {
        if (item->validation_loss <= least_validation) {
            least_validation = item->validation_loss;
            best.by_validation = item->step;
        }
        if (item->loss <= least_training) {
            least_training = item->loss;
            best.by_training = isnan(item->validation_loss) ? item->step : 0;
        }
    }
    return best;
}

static void absent_forget(const char *run, SavedSteps *saved)
{
    Pool pool = {0};
    int count = 0;
    for (int i = 0; i < saved->count; i++)
        if (!path_is_absent(run_checkpoint_path(&pool, run, saved->items[i].step)))
            saved->items[count++] = saved->items[i];
    saved->count = count;
    pool_free(&pool);
}

void retention_prune(Pool *pool, const char *run, const Recipe *recipe, SavedSteps *saved, StringList *notices)
{
    absent_forget(run, saved);
    Best best = best_find(saved);
    for (int i = 0; saved->count - i > recipe->checkpoint.keep; i++) {
        SavedStep *item = &saved->items[i];
        if (item->kept_for_good || item->step == best.by_validation || item->step == best.by_training ||
            curriculum_ends_stage(&recipe->curriculum, item->step))
            continue;
        Pool scratch = {0};
        const char *folder = run_checkpoint_path(&scratch, run, item->step);
        const char *reason = checkpoint_discard(&scratch, folder, item->keep, recipe);
        item->kept_for_good = reason != NULL;
        if (reason && reason[0])
            POOL_APPEND(pool, notices->items, notices->count,
                        pool_format(pool, "%s is not pruned: %s", folder, reason));
        pool_free(&scratch);
    }
}
