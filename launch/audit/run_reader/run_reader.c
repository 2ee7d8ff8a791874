/* Opens the manifests and the lock of a run that may be damaged, forged or still training. */
#include "launch/audit/run_reader/run_reader.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/config/json.h"
#include "data/files/paths.h"
#include "models/lock/lock_file.h"
#include "models/training/validation.h"
#include "models/weights/checkpoint/best_checkpoint.h"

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

static json_t *validation_from_manifest(const json_t *manifest)
{
    const json_t *settings = json_object_get(json_object_get(manifest, "recipe"), "eval");
    const json_t *data = json_object_get(manifest, "data");
    ValidationConfig validation = {max_i64(0, count_at(settings, "every")),
                                   max_i64(0, count_at(settings, "max_sequences"))};
    return validation_describe(validation, data);
}

/* Records any error in `checkpoint`, and fails only on a newer format. */
static bool manifest_load(Pool *pool, const char *folder, int64_t step, RunCheckpoint *checkpoint, Error *error)
{
    *checkpoint = (RunCheckpoint){.folder = folder, .step = step, .digest = manifest_file_digest(pool, folder)};
    Checkpoint *stored = &checkpoint->train.stored;
    const char *path = path_join(pool, folder, CHECKPOINT_MANIFEST);
    bool opened = file_check_regular(path, error) && manifest_open(pool, folder, stored, error);
    checkpoint->trained = opened && manifest_is_trained(stored->manifest);
    if (opened && (!checkpoint->trained || train_checkpoint_read_manifest(&checkpoint->train, error))) {
        checkpoint->manifest = json_own(pool, json_from_node(stored->manifest));
        checkpoint->validation = json_own(pool, validation_from_manifest(checkpoint->manifest));
        return true;
    }
    checkpoint->error = pool_format(pool, "%s", error->message);
    return !format_is_newer(pool, path, CHECKPOINT_FORMAT_VERSION);
}

static bool single_checkpoint_open(Pool *pool, RunReader *run, Error *error)
{
    run->count = 1;
    run->checkpoints = POOL_NEW(pool, RunCheckpoint, 1);
    if (!manifest_load(pool, run->path, 0, run->checkpoints, error))
        return false;
    run->checkpoints->step = run->checkpoints->train.step;
    const char *folder = path_resolve(pool, run->path);
    const char *run_path = path_parent(pool, path_parent(pool, folder));
    if (strcmp(run_checkpoint_path(pool, run_path, run->checkpoints->step), folder) == 0)
        run->metrics_path = path_join(pool, run_path, METRICS_FILE);
    return true;
}

static void lock_open(Pool *pool, RunReader *run)
{
    const char *path = path_join(pool, run->path, LOCK_FILE);
    Error error;
    if (!path_is_absent(path) && !(file_check_regular(path, &error) && lock_read(pool, path, &run->lock, &error)))
        run->lock_error = pool_format(pool, "%s", error.message);
}

static RunCheckpoint checkpoint_summarize(Pool *pool, const RunCheckpoint *full)
{
    static const char *const keys[] = {"fingerprint", "parent", "forked_from", "metrics_sha256"};
    RunCheckpoint summary = {
        .folder = full->folder, .step = full->step, .digest = full->digest, .trained = full->trained};
    if (!full->manifest) {
        summary.error = pool_format(pool, "%s", full->error);
        return summary;
    }
    summary.is_summary = true;
    summary.manifest = json_own(pool, json_object());
    for (int i = 0; i < COUNT_OF(keys); i++)
        json_object_set(summary.manifest, keys[i], json_object_get(full->manifest, keys[i]));
    summary.train = (TrainCheckpoint){.step = full->step, .optimizer_steps = full->train.optimizer_steps};
    summary.validation = json_own(pool, json_incref(full->validation));
    return summary;
}

/* Within a run, a checkpoint must also come from training, and have its folder's step. */
static bool run_manifest_load(Pool *pool, const char *folder, int64_t step, RunCheckpoint *checkpoint, Error *error)
{
    if (!manifest_load(pool, folder, step, checkpoint, error))
        return false;
    if (checkpoint->manifest && (!checkpoint->trained || checkpoint->train.step != step))
        *checkpoint =
            (RunCheckpoint){.folder = folder,
                            .step = step,
                            .digest = checkpoint->digest,
                            .error = pool_format(pool, "%s/" CHECKPOINT_MANIFEST ": step is %lld, unlike the folder's",
                                                 folder, (long long)checkpoint->train.step)};
    return true;
}

/* Goes from the latest checkpoint back, and fills the array from its end. One that has been pruned since it was listed
 * is left out. */
static bool checkpoints_open(Pool *pool, RunReader *run, Error *error)
{
    run->checkpoints = POOL_NEW(pool, RunCheckpoint, run->list.count) + run->list.count;
    run->count = 0;
    bool has_latest = false;
    bool ok = true;
    for (int i = run->list.count - 1; ok && i >= 0; i--) {
        Pool scratch = {0};
        RunCheckpoint checkpoint;
        const char *folder = run_checkpoint_path(pool, run->path, run->list.steps[i]);
        ok = run_manifest_load(has_latest ? &scratch : pool, folder, run->list.steps[i], &checkpoint, error);
        if (checkpoint.manifest || !path_is_absent(folder)) {
            run->checkpoints--;
            run->count++;
            run->checkpoints[0] = has_latest ? checkpoint_summarize(pool, &checkpoint) : checkpoint;
        }
        has_latest |= checkpoint.manifest != NULL;
        pool_free(&scratch);
    }
    return ok;
}

const RunCheckpoint *run_checkpoint_load(Pool *pool, const RunCheckpoint *checkpoint)
{
    if (!checkpoint->is_summary)
        return checkpoint;
    RunCheckpoint *full = POOL_NEW(pool, RunCheckpoint, 1);
    Error error;
    if (!run_manifest_load(pool, checkpoint->folder, checkpoint->step, full, &error) ||
        (full->manifest && strcmp(full->digest.hex, checkpoint->digest.hex) != 0))
        *full =
            (RunCheckpoint){.folder = checkpoint->folder,
                            .step = checkpoint->step,
                            .error = pool_format(pool, "%s has changed while it was being read", checkpoint->folder)};
    return full;
}

bool run_reader_open(Pool *pool, const char *path, RunReader *run, Error *error)
{
    if (!path_resolve_best(pool, &(Log){0}, &path, error))
        return false;
    *run = (RunReader){path};
    if (!path_is_folder(path))
        return FAIL_INPUT(error, "%s %s; give a run's folder or a checkpoint's", path,
                          path_exists(path) ? "is not a folder" : "does not exist");
    const char *metrics_path = path_join(pool, path, METRICS_FILE);
    const char *recipe = path_join(pool, path, RESOLVED_RECIPE);
    bool has_run_files = path_exists(metrics_path) || path_exists(recipe);
    if (!has_run_files && (path_exists(path_join(pool, path, CHECKPOINT_MANIFEST)) ||
                           path_exists(path_join(pool, path, "rank-00000.h5"))))
        return single_checkpoint_open(pool, run, error);
    if (!has_run_files && !path_is_run_or_checkpoint(path))
        return FAIL_INPUT(error, "%s is neither a run nor a checkpoint: it has no %s and no %s", path, METRICS_FILE,
                          CHECKPOINT_MANIFEST);
    *run = (RunReader){.path = path, .is_run = true, .metrics_path = metrics_path, .recipe_path = recipe};
    /* If the run pruned every listed checkpoint meanwhile, it has newer ones, so they are listed again. */
    bool ok = true;
    do
        ok = run_list_checkpoints(pool, path, &run->list, error) && checkpoints_open(pool, run, error);
    while (ok && run->list.count && !run->count);
    /* The lock is read last, since a run writes it before any checkpoint. */
    lock_open(pool, run);
    return ok;
}

bool run_reader_open_run(Pool *pool, const char *path, RunReader *run, Error *error)
{
    return run_reader_open(pool, path, run, error) &&
           (run->is_run || FAIL_INPUT(error, "%s is a checkpoint; give the folder of its run", path));
}

/* Returns the index of the first checkpoint at or after `step`, by binary search. */
static int index_find(const RunReader *run, int64_t step)
{
    int first = 0;
    for (int end = run->count; first < end;) {
        int middle = first + (end - first) / 2;
        if (run->checkpoints[middle].step < step)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const RunCheckpoint *run_reader_listed(const RunReader *run, int64_t step)
{
    int index = index_find(run, step);
    return index < run->count && run->checkpoints[index].step == step ? &run->checkpoints[index] : NULL;
}

const RunCheckpoint *run_reader_at_or_after(const RunReader *run, int64_t step)
{
    for (int i = index_find(run, step); i < run->count; i++)
        if (run->checkpoints[i].manifest)
            return &run->checkpoints[i];
    return NULL;
}

const RunCheckpoint *run_reader_at(const RunReader *run, int64_t step)
{
    const RunCheckpoint *checkpoint = run_reader_at_or_after(run, step);
    return checkpoint && checkpoint->step == step ? checkpoint : NULL;
}

const RunCheckpoint *run_reader_latest(const RunReader *run)
{
    for (int i = run->count - 1; i >= 0; i--)
        if (run->checkpoints[i].manifest)
            return &run->checkpoints[i];
    return NULL;
}

int64_t run_checkpoint_parent_step(const RunCheckpoint *checkpoint)
{
    const json_t *parent = json_object_get(checkpoint->manifest, "parent");
    const json_t *fork = json_object_get(checkpoint->manifest, "forked_from");
    bool is_fork_parent = count_at(parent, "step") == count_at(fork, "step") &&
                          strcmp(text_at(parent, "fingerprint"), text_at(fork, "fingerprint")) == 0;
    return is_fork_parent ? 0 : max_i64(0, count_at(parent, "step"));
}

Digest manifest_file_digest(Pool *pool, const char *folder)
{
    const char *path = path_join(pool, folder, CHECKPOINT_MANIFEST);
    Digest digest;
    Error ignored;
    return file_check_regular(path, &ignored) && sha256_of_file(path, &digest, &ignored) ? digest : (Digest){0};
}
