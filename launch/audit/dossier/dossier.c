#include "launch/audit/dossier/dossier.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/json.h"
#include "data/paths.h"
#include "models/lock/lock_file.h"

bool file_check_plain(const char *path, Error *error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? FAIL_INPUT(error, "%s is missing", path)
                               : FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    return S_ISREG(status.st_mode) || FAIL_INPUT(error, "%s is not a plain file", path);
}

static bool format_is_newer(Pool *pool, const char *folder)
{
    Node *manifest = NULL;
    return json_read(pool, path_join(pool, folder, CHECKPOINT_MANIFEST), &manifest, &(Error){0}) &&
           number_at(json_own(pool, json_from_node(manifest)), "format_version") > CHECKPOINT_FORMAT_VERSION;
}

static bool saved_open(Pool *pool, const char *folder, int64_t step, Saved *saved, Error *error)
{
    *saved = (Saved){folder, step};
    Checkpoint *checkpoint = &saved->snapshot.checkpoint;
    bool plain = file_check_plain(path_join(pool, folder, CHECKPOINT_MANIFEST), error);
    bool opened = plain && manifest_open(pool, folder, checkpoint, error);
    saved->trained = opened && manifest_is_trained(checkpoint->manifest);
    if (opened && (!saved->trained || snapshot_read(&saved->snapshot, error))) {
        saved->manifest = json_own(pool, json_from_node(checkpoint->manifest));
        return true;
    }
    saved->fault = pool_format(pool, "%s", error->message);
    return !plain || !format_is_newer(pool, folder);
}

static bool lone_open(Pool *pool, Dossier *dossier, Error *error)
{
    dossier->saved = POOL_NEW(pool, Saved, dossier->count = 1);
    if (!saved_open(pool, dossier->path, 0, dossier->saved, error))
        return false;
    dossier->saved->step = dossier->saved->snapshot.step;
    const char *folder = path_resolve(pool, dossier->path);
    const char *run = path_parent(pool, path_parent(pool, folder));
    if (strcmp(run_checkpoint_path(pool, run, dossier->saved->step), folder) == 0)
        dossier->metrics = path_join(pool, run, METRICS_FILE);
    return true;
}

static void lock_open(Pool *pool, Dossier *dossier)
{
    const char *path = path_join(pool, dossier->path, LOCK_FILE);
    Error error;
    if (!path_is_absent(path) && !(file_check_plain(path, &error) && lock_read(pool, path, &dossier->lock, &error)))
        dossier->lock_fault = pool_format(pool, "%s", error.message);
}

bool dossier_open(Pool *pool, const char *path, Dossier *dossier, Error *error)
{
    *dossier = (Dossier){path};
    if (!path_is_folder(path))
        return FAIL_INPUT(error, "%s %s; give a run's folder or a checkpoint's", path,
                          path_exists(path) ? "is not a folder" : "does not exist");
    const char *metrics = path_join(pool, path, METRICS_FILE);
    const char *recipe = path_join(pool, path, RESOLVED_RECIPE);
    bool has_run_files = path_exists(metrics) || path_exists(recipe);
    if (!has_run_files && (path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)) ||
                           path_exists(path_join(pool, path, "rank-00000.h5"))))
        return lone_open(pool, dossier, error);
    if (!has_run_files && !run_holds_checkpoints(path))
        return FAIL_INPUT(error, "%s is neither a run nor a checkpoint: it has no %s and no %s", path, METRICS_FILE,
                          CHECKPOINT_MANIFEST);
    *dossier = (Dossier){path, .is_run = true, metrics, recipe};
    lock_open(pool, dossier);
    if (!run_list_checkpoints(pool, path, &dossier->list, error))
        return false;
    dossier->saved = POOL_NEW(pool, Saved, dossier->count = dossier->list.count);
    for (int i = 0; i < dossier->count; i++) {
        int64_t step = dossier->list.steps[i];
        Saved *saved = &dossier->saved[i];
        if (!saved_open(pool, run_checkpoint_path(pool, path, step), step, saved, error))
            return false;
        if (saved->manifest && (!saved->trained || saved->snapshot.step != step))
            *saved = (Saved){saved->folder, step,
                             .fault = pool_format(pool, "%s/" CHECKPOINT_MANIFEST ": step is %lld, unlike the folder's",
                                                  saved->folder, (long long)saved->snapshot.step)};
    }
    return true;
}

bool dossier_open_run(Pool *pool, const char *path, Dossier *dossier, Error *error)
{
    return dossier_open(pool, path, dossier, error) &&
           (dossier->is_run || FAIL_INPUT(error, "%s is a checkpoint; give the folder of its run", path));
}

const Saved *dossier_witness(const Dossier *dossier, int64_t step)
{
    int first = 0;
    for (int end = dossier->count; first < end;) {
        int middle = first + (end - first) / 2;
        if (dossier->saved[middle].step < step)
            first = middle + 1;
        else
            end = middle;
    }
    for (int i = first; i < dossier->count; i++)
        if (dossier->saved[i].manifest)
            return &dossier->saved[i];
    return NULL;
}

const Saved *dossier_at(const Dossier *dossier, int64_t step)
{
    const Saved *saved = dossier_witness(dossier, step);
    return saved && saved->step == step ? saved : NULL;
}

const Saved *dossier_newest(const Dossier *dossier)
{
    for (int i = dossier->count - 1; i >= 0; i--)
        if (dossier->saved[i].manifest)
            return &dossier->saved[i];
    return NULL;
}

json_t *saved_stretch(const Saved *saved, int64_t index)
{
    return json_array_get(json_object_get(saved->manifest, "lineage"), (size_t)index);
}

Range saved_stretches(const Saved *saved)
{
    int64_t count = saved ? (int64_t)json_array_size(json_object_get(saved->manifest, "lineage")) : 0;
    int64_t first = max_i64(0, count - 1);
    while (first > 0 && !json_object_get(saved_stretch(saved, first), "forked"))
        first--;
    return (Range){first, count - first};
}

json_t *dossier_stretch(const Dossier *dossier, int64_t step)
{
    const Saved *witness = dossier_witness(dossier, step);
    Range own = saved_stretches(witness);
    for (int64_t i = range_end(own) - 1; i >= own.first; i--)
        if (count_at(saved_stretch(witness, i), "first_step") <= step)
            return saved_stretch(witness, i);
    return witness ? witness->manifest : NULL;
}

int64_t saved_parent_step(const Saved *saved)
{
    const json_t *parent = json_object_get(saved->manifest, "parent");
    const json_t *fork = json_object_get(saved->manifest, "forked_from");
    bool is_forks = count_at(parent, "step") == count_at(fork, "step") &&
                    strcmp(text_at(parent, "fingerprint"), text_at(fork, "fingerprint")) == 0;
    return is_forks ? 0 : max_i64(0, count_at(parent, "step"));
}

Digest manifest_digest(Pool *pool, const char *folder)
{
    const char *path = path_join(pool, folder, CHECKPOINT_MANIFEST);
    Digest digest;
    Error unread;
    return file_check_plain(path, &unread) && sha256_of_file(path, &digest, &unread) ? digest : (Digest){0};
}
