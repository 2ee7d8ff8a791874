/* Prunes old checkpoints, taking care to remove nothing that someone else has put there or protected. */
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

/* Returns the sorted names of all files that the manifest lists, and its own. */
static StringList manifest_file_names(Pool *pool, const Checkpoint *checkpoint)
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

/* The mode decides on write protection, and not access(), since root may write anywhere. */
static const char *file_reason_to_keep(Pool *pool, DIR *folder, const char *name, const StringList *expected)
{
    struct stat status;
    bool is_regular = fstatat(dirfd(folder), name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode);
    if (!is_regular || (expected && !string_list_bsearch(*expected, name)))
        return pool_format(pool, "it holds %s, which MINX did not write", name);
    if (!(status.st_mode & S_IWUSR))
        return pool_format(pool, "its %s is write-protected", name);
    return NULL;
}

/* Returns how a checkpoint's folder shows that someone else has a use for it. Otherwise it returns NULL, and `files`
 * lists its contents. Without `expected` names, any regular file may be MINX's. */
static const char *folder_reason_to_keep(Pool *pool, const char *folder, const StringList *expected, StringList *files)
{
    struct stat status;
    if (lstat(folder, &status) != 0 || !S_ISDIR(status.st_mode))
        return "it is not a plain folder";
    DIR *listing = opendir(folder);
    if (!listing)
        return strerror(errno);
    const char *reason = status.st_mode & S_IWUSR ? NULL : "it is write-protected";
    while (!reason) {
        const struct dirent *entry = readdir(listing);
        if (!entry)
            break;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        reason = file_reason_to_keep(pool, listing, entry->d_name, expected);
        POOL_APPEND(pool, files->items, files->count, pool_format(pool, "%s", entry->d_name));
    }
    closedir(listing);
    return reason;
}

static bool entry_remove(const char *path, Error *error)
{
    return remove(path) == 0 || errno == ENOENT || FAIL_RUN(error, "cannot remove %s: %s", path, strerror(errno));
}

/* Removes only the given files and then the folder, so that a file which has just arrived survives. The manifest goes
 * last, since it tells the next job which files are MINX's. */
static bool folder_remove_listed(Pool *pool, const char *folder, StringList files, Error *error)
{
    for (int i = 0; i < files.count; i++) {
        if (strcmp(files.items[i], CHECKPOINT_MANIFEST) == 0)
            continue;
        if (!entry_remove(path_join(pool, folder, files.items[i]), error))
            return false;
    }
    return entry_remove(path_join(pool, folder, CHECKPOINT_MANIFEST), error) && entry_remove(folder, error);
}

/* Removes the folder and returns NULL, or returns the reason why it stays. */
static const char *partial_try_remove(Pool *pool, const char *folder)
{
    Checkpoint checkpoint;
    Error error;
    bool has_manifest = checkpoint_open(pool, folder, &checkpoint, &error);
    StringList expected = has_manifest ? manifest_file_names(pool, &checkpoint) : (StringList){0};
    StringList files = {0};
    const char *reason = folder_reason_to_keep(pool, folder, has_manifest ? &expected : NULL, &files);
    if (reason || folder_remove_listed(pool, folder, files, &error))
        return reason;
    return pool_format(pool, "%s", error.message);
}

bool retention_remove_partial(Pool *pool, const char *run, StringList *notices, Error *error)
{
    CheckpointList list;
    if (!run_list_checkpoints(pool, run, &list, error))
        return false;
    for (int i = 0; i < list.partial.count; i++) {
        const char *reason = partial_try_remove(pool, list.partial.items[i]);
        if (!reason)
            continue;
        const char *aside = NULL;
        if (!file_move_aside(pool, list.partial.items[i], &aside, error))
            return false;
        POOL_APPEND(pool, notices->items, notices->count, pool_format(pool, "%s is left alone: %s", aside, reason));
    }
    return true;
}

/* Returns the `checkpoint.keep` of the job that saved a checkpoint, or 0 if its manifest cannot be read. */
static int64_t saved_keep_setting(const char *run, int64_t step)
{
    Pool pool = {0};
    TrainCheckpoint checkpoint;
    Recipe recipe;
    Error ignored;
    bool known = train_checkpoint_open(&pool, run_checkpoint_path(&pool, run, step), &checkpoint, &ignored) &&
                 recipe_read(&pool, checkpoint.recipe, &recipe, &ignored);
    pool_free(&pool);
    return known ? recipe.checkpoint.keep : 0;
}

SavedSteps retention_list_saved(Pool *pool, const int64_t *steps, int count)
{
    SavedSteps saved = {0};
    for (int i = 0; i < count; i++) {
        SavedStep item = {.step = steps[i], .loss = NAN, .validation_loss = NAN, .keep = KEEP_UNREAD};
        POOL_APPEND(pool, saved.items, saved.count, item);
    }
    return saved;
}

/* Reads the `keep` of the checkpoints from `first` on. The job that saved a checkpoint has also kept all older ones
 * that are still there. */
static void keep_settings_read(const char *run, SavedSteps *saved, int first)
{
    int64_t keep = 0;
    for (int i = saved->count - 1; i >= first; i--) {
        SavedStep *item = &saved->items[i];
        if (item->keep == KEEP_UNREAD)
            item->keep = max_i64(keep, saved_keep_setting(run, item->step));
        keep = max_i64(keep, item->keep);
    }
}

/* The folder is renamed first, so that a kill cannot leave a checkpoint whose files are gone. Returns NULL, or what
 * went wrong. */
static const char *checkpoint_remove(Pool *pool, const char *folder, StringList files)
{
    const char *partial = pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, folder);
    Error error;
    if (file_rename(folder, partial, &error) && folder_remove_listed(pool, partial, files, &error))
        return NULL;
    const char *aside = NULL;
    if (path_is_absent(folder) && file_move_aside(pool, partial, &aside, &(Error){0}))
        return pool_format(pool, "%s; the rest is now %s", error.message, aside);
    return pool_format(pool, "%s", error.message);
}

/* Removes the checkpoint and returns NULL, or returns the reason why it stays, which is empty if it needs no notice. */
static const char *checkpoint_try_remove(Pool *pool, const char *folder, int64_t kept_under, const Recipe *recipe)
{
    TrainCheckpoint checkpoint;
    Recipe saved_recipe;
    Error ignored;
    if (!train_checkpoint_open(pool, folder, &checkpoint, &ignored) ||
        !checkpoint_verify_manifest(&checkpoint.stored, &ignored) ||
        !recipe_read(pool, checkpoint.recipe, &saved_recipe, &ignored))
        return "its manifest is not as MINX wrote it";
    if (curriculum_ends_stage(&saved_recipe.curriculum, checkpoint.step))
        return "";
    if (kept_under > recipe->checkpoint.keep)
        return pool_format(pool, "it was kept under checkpoint.keep %lld", (long long)kept_under);
    StringList expected = manifest_file_names(pool, &checkpoint.stored);
    StringList files = {0};
    const char *reason = folder_reason_to_keep(pool, folder, &expected, &files);
    if (reason)
        return reason;
    if (!checkpoint_verify_assets(&checkpoint.stored, &ignored))
        return "one of its files has been changed";
    return checkpoint_remove(pool, folder, files);
}

/* Marks the best of some checkpoints whose losses can be compared. Of equals, the later one counts. A validation loss
 * says more, so the training loss keeps only a checkpoint that has none. */
static void best_mark(const SavedSteps *saved, Range compared, bool *is_best)
{
    int64_t by_validation_loss = -1, by_training_loss = -1;
    double min_validation_loss = INFINITY;
    double min_training_loss = INFINITY;
    for (int64_t i = compared.first; i < range_end(compared); i++) {
        const SavedStep *item = &saved->items[i];
        if (item->validation_loss <= min_validation_loss) {
            min_validation_loss = item->validation_loss;
            by_validation_loss = i;
        }
        if (item->loss <= min_training_loss) {
            min_training_loss = item->loss;
            by_training_loss = isnan(item->validation_loss) ? i : -1;
        }
    }
    for (int64_t i = compared.first; i < range_end(compared); i++)
        is_best[i] = i == by_validation_loss || i == by_training_loss;
}

/* Returns a flag for each saved step. */
static const bool *best_steps_find(Pool *pool, const SavedSteps *saved, const Curriculum *curriculum)
{
    bool *is_best = POOL_NEW(pool, bool, saved->count);
    for (int64_t end = saved->count; end > 0;) {
        int64_t since = curriculum_comparable_since(curriculum, saved->items[end - 1].step);
        int64_t first = end - 1;
        while (first > 0 && saved->items[first - 1].step >= since)
            first--;
        best_mark(saved, (Range){first, end - first}, is_best);
        end = first;
    }
    return is_best;
}

static void absent_steps_drop(const char *run, SavedSteps *saved)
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
    absent_steps_drop(run, saved);
    const bool *is_best = best_steps_find(pool, saved, &recipe->curriculum);
    for (int i = 0; i < saved->count - recipe->checkpoint.keep; i++) {
        SavedStep *item = &saved->items[i];
        if (item->kept_for_good || is_best[i] || curriculum_ends_stage(&recipe->curriculum, item->step))
            continue;
        if (item->keep == KEEP_UNREAD)
            keep_settings_read(run, saved, i);
        Pool scratch = {0};
        const char *folder = run_checkpoint_path(&scratch, run, item->step);
        const char *reason = checkpoint_try_remove(&scratch, folder, item->keep, recipe);
        item->kept_for_good = reason != NULL;
        if (reason && reason[0])
            POOL_APPEND(pool, notices->items, notices->count,
                        pool_format(pool, "%s is not pruned: %s", folder, reason));
        pool_free(&scratch);
    }
}
