#include "launch/audit/run_reader/run_reader.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/config/json.h"
#include "data/files/paths.h"
#include "models/lock/lock_file.h"
#include "models/training/validation.h"

bool file_check_regular(const char *path, Error *error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? FAIL_INPUT(error, "%s is missing", path)
                               : FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    return S_ISREG(status.st_mode) || FAIL_INPUT(error, "%s is not a plain file", path);
}

bool format_is_newer(Pool *pool, const char *path, int known)
{
    Node *root = NULL;
    return file_check_regular(path, &(Error){0}) && json_read(pool, path, &root, &(Error){0}) &&
           number_at(json_own(pool, json_from_node(root)), "format_version") > known;
}

static json_t *validation_recall(const json_t *manifest)
{
    const json_t *settings = json_object_get(json_object_get(manifest, "recipe"), "eval");
    const json_t *data = json_object_get(manifest, "data");
    ValidationConfig evaluation = {max_i64(0, count_at(settings, "every")),
                                   max_i64(0, count_at(settings, "max_sequences"))};
    return validation_describe(evaluation, data);
}

/* It fails only on a newer format. */
static bool saved_open(Pool *pool, const char *folder, int64_t step, RunCheckpoint *saved, Error *error)
{
    *saved = (RunCheckpoint){.folder = folder, .step = step, .digest = manifest_file_digest(pool, folder)};
    Checkpoint *checkpoint = &saved->train.stored;
    const char *path = path_join(pool, folder, CHECKPOINT_MANIFEST);
    bool opened = file_check_regular(path, error) && manifest_open(pool, folder, checkpoint, error);
    saved->trained = opened && manifest_is_trained(checkpoint->manifest);
    if (opened && (!saved->trained || train_checkpoint_read_manifest(&saved->train, error))) {
        saved->manifest = json_own(pool, json_from_node(checkpoint->manifest));
        saved->validation = json_own(pool, validation_recall(saved->manifest));
        return true;
    }
    saved->error = pool_format(pool, "%s", error->message);
    return !format_is_newer(pool, path, CHECKPOINT_FORMAT_VERSION);
}

static bool lone_open(Pool *pool, RunReader *dossier, Error *error)
{
    dossier->checkpoints = POOL_NEW(pool, RunCheckpoint, dossier->count = 1);
    if (!saved_open(pool, dossier->path, 0, dossier->checkpoints, error))
        return false;
    dossier->checkpoints->step = dossier->checkpoints->train.step;
    const char *folder = path_resolve(pool, dossier->path);
    const char *run = path_parent(pool, path_parent(pool, folder));
    if (strcmp(run_checkpoint_path(pool, run, dossier->checkpoints->step), folder) == 0)
        dossier->metrics_path = path_join(pool, run, METRICS_FILE);
    return true;
}

static void lock_open(Pool *pool, RunReader *dossier)
{
    const char *path = path_join(pool, dossier->path, LOCK_FILE);
    Error error;
    if (!path_is_absent(path) && !(file_check_regular(path, &error) && lock_read(pool, path, &dossier->lock, &error)))
        dossier->lock_error = pool_format(pool, "%s", error.message);
}

static RunCheckpoint saved_abridge(Pool *pool, const RunCheckpoint *whole)
{
    static const char *const keys[] = {"fingerprint", "parent", "forked_from", "metrics_sha256"};
    RunCheckpoint brief = {
        .folder = whole->folder, .step = whole->step, .digest = whole->digest, .trained = whole->trained};
    if (!whole->manifest) {
        brief.error = pool_format(pool, "%s", whole->error);
        return brief;
    }
    brief.is_summary = true;
    brief.manifest = json_own(pool, json_object());
    for (int i = 0; i < COUNT_OF(keys); i++)
        json_object_set(brief.manifest, keys[i], json_object_get(whole->manifest, keys[i]));
    brief.train = (TrainCheckpoint){.step = whole->step, .optimizer_steps = whole->train.optimizer_steps};
    brief.validation = json_own(pool, json_incref(whole->validation));
    return brief;
}

static bool member_open(Pool *pool, const char *folder, int64_t step, RunCheckpoint *saved, Error *error)
{
    if (!saved_open(pool, folder, step, saved, error))
        return false;
    if (saved->manifest && (!saved->trained || saved->train.step != step))
        *saved =
            (RunCheckpoint){.folder = folder,
                            .step = step,
                            .digest = saved->digest,
                            .error = pool_format(pool, "%s/" CHECKPOINT_MANIFEST ": step is %lld, unlike the folder's",
                                                 folder, (long long)saved->train.step)};
    return true;
}

/* Newest first. One that has been pruned since it was listed is left out. */
static bool members_open(Pool *pool, RunReader *dossier, Error *error)
{
    RunCheckpoint *end = POOL_NEW(pool, RunCheckpoint, dossier->list.count) + dossier->list.count;
    bool has_newest = false;
    bool ok = true;
    dossier->checkpoints = end;
    for (int i = dossier->list.count - 1; ok && i >= 0; i--) {
        Pool scratch = {0};
        RunCheckpoint saved;
        const char *folder = run_checkpoint_path(pool, dossier->path, dossier->list.steps[i]);
        ok = member_open(has_newest ? &scratch : pool, folder, dossier->list.steps[i], &saved, error);
        if (saved.manifest || !path_is_absent(folder))
            *--dossier->checkpoints = has_newest ? saved_abridge(pool, &saved) : saved;
        has_newest |= saved.manifest != NULL;
        pool_free(&scratch);
    }
    dossier->count = (int)(end - dossier->checkpoints);
    return ok;
}

const RunCheckpoint *run_checkpoint_load(Pool *pool, const RunCheckpoint *saved)
{
    if (!saved->is_summary)
        return saved;
    RunCheckpoint *whole = POOL_NEW(pool, RunCheckpoint, 1);
    Error error;
    if (!member_open(pool, saved->folder, saved->step, whole, &error) ||
        (whole->manifest && strcmp(whole->digest.hex, saved->digest.hex) != 0))
        *whole = (RunCheckpoint){.folder = saved->folder,
                                 .step = saved->step,
                                 .error = pool_format(pool, "%s has changed while it was being read", saved->folder)};
    return whole;
}

bool run_reader_open(Pool *pool, const char *path, RunReader *dossier, Error *error)
{
    *dossier = (RunReader){path};
    if (!path_is_folder(path))
        return FAIL_INPUT(error, "%s %s; give a run's folder or a checkpoint's", path,
                          path_exists(path) ? "is not a folder" : "does not exist");
    const char *metrics = path_join(pool, path, METRICS_FILE);
    const char *recipe = path_join(pool, path, RESOLVED_RECIPE);
    bool has_run_files = path_exists(metrics) || path_exists(recipe);
    if (!has_run_files && (path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)) ||
                           path_exists(path_join(pool, path, "rank-00000.h5"))))
        return lone_open(pool, dossier, error);
    if (!has_run_files && !path_is_run_or_checkpoint(path))
        return FAIL_INPUT(error, "%s is neither a run nor a checkpoint: it has no %s and no %s", path, METRICS_FILE,
                          CHECKPOINT_MANIFEST);
    *dossier = (RunReader){.path = path, .is_run = true, .metrics_path = metrics, .recipe_path = recipe};
    /* The lock is read last, since a run writes it before any checkpoint. */
    bool ok = true;
    do
        ok = run_list_checkpoints(pool, path, &dossier->list, error) && members_open(pool, dossier, error);
    while (ok && dossier->list.count && !dossier->count);
    lock_open(pool, dossier);
    return ok;
}

bool run_reader_open_run(Pool *pool, const char *path, RunReader *dossier, Error *error)
{
    return run_reader_open(pool, path, dossier, error) &&
           (dossier->is_run || FAIL_INPUT(error, "%s is a checkpoint; give the folder of its run", path));
}

/* Of the first checkpoint whose step is at least this. */
static int index_find(const RunReader *dossier, int64_t step)
{
    int first = 0;
    for (int end = dossier->count; first < end;) {
        int middle = first + (end - first) / 2;
        if (dossier->checkpoints[middle].step < step)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const RunCheckpoint *run_reader_listed(const RunReader *dossier, int64_t step)
{
    int index = index_find(dossier, step);
    return index < dossier->count && dossier->checkpoints[index].step == step ? &dossier->checkpoints[index] : NULL;
}

const RunCheckpoint *run_reader_at_or_after(const RunReader *dossier, int64_t step)
{
    for (int i = index_find(dossier, step); i < dossier->count; i++)
        if (dossier->checkpoints[i].manifest)
            return &dossier->checkpoints[i];
    return NULL;
}

const RunCheckpoint *run_reader_at(const RunReader *dossier, int64_t step)
{
    const RunCheckpoint *saved = run_reader_at_or_after(dossier, step);
    return saved && saved->step == step ? saved : NULL;
}

const RunCheckpoint *run_reader_latest(const RunReader *dossier)
{
    for (int i = dossier->count - 1; i >= 0; i--)
        if (dossier->checkpoints[i].manifest)
            return &dossier->checkpoints[i];
    return NULL;
}

int64_t run_checkpoint_parent_step(const RunCheckpoint *saved)
{
    const json_t *parent = json_object_get(saved->manifest, "parent");
    const json_t *fork = json_object_get(saved->manifest, "forked_from");
    bool is_forks = count_at(parent, "step") == count_at(fork, "step") &&
                    strcmp(text_at(parent, "fingerprint"), text_at(fork, "fingerprint")) == 0;
    return is_forks ? 0 : max_i64(0, count_at(parent, "step"));
}

Digest manifest_file_digest(Pool *pool, const char *folder)
{
    const char *path = path_join(pool, folder, CHECKPOINT_MANIFEST);
    Digest digest;
    Error unread;
    return file_check_regular(path, &unread) && sha256_of_file(path, &digest, &unread) ? digest : (Digest){0};
}
