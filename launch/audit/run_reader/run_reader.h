/* Reads what a run's folder, or a single checkpoint, says about itself. It trusts nothing there, and writes nothing. */
#pragma once

#include "launch/audit/run_reader/json_values.h"
#include "models/training/checkpoint/train_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"
#include "models/weights/sources/base_record.h"

/* One checkpoint's manifest. A manifest repeats the recipe and the lineage, which grow with the run, so only the latest
 * is kept in full. The others are summaries: `manifest` has only `fingerprint`, `parent`, `forked_from` and
 * `metrics_sha256`, and `train` has only the counts of steps. Functions that need more ask for a "full" checkpoint,
 * which run_checkpoint_load gives. */
typedef struct {
    const char *folder;
    int64_t step;      /* in a run, from the folder's name */
    json_t *manifest;  /* NULL if it cannot be read */
    const char *error; /* why it cannot be read; otherwise NULL */
    Digest digest;     /* of the manifest's file; empty if that cannot be read */
    bool is_summary;
    bool trained; /* otherwise it holds weights alone, and only `train.stored` is set */
    TrainCheckpoint train;
    json_t *validation; /* its recipe's settings for validation, as validation_describe gives them */
} RunCheckpoint;

typedef struct {
    const char *path;
    bool is_run;                /* otherwise it is a single checkpoint */
    const char *metrics_path;   /* a single checkpoint has that of the run in which it lies, or NULL */
    const char *recipe_path;    /* a run's recipe.resolved.yaml */
    json_t *lock;               /* a run's minx.lock, or NULL */
    const char *lock_error;     /* set if there is a lock that cannot be read */
    RunCheckpoint *checkpoints; /* [count], by ascending step */
    int count;
    CheckpointList list; /* what the folder held when it was opened */
} RunReader;

/* Opens a run or a checkpoint. Damage is recorded, and does not fail: this refuses only a path that is neither, or is
 * in a newer format. */
MUST_CHECK bool run_reader_open(Pool *pool, const char *path, RunReader *run, Error *error);

/* Does the same, but refuses a single checkpoint. */
MUST_CHECK bool run_reader_open_run(Pool *pool, const char *path, RunReader *run, Error *error);

/* These three skip checkpoints whose manifests cannot be read, and return NULL if none is left. The last returns the
 * first that was saved once `step` had been trained. */
const RunCheckpoint *run_reader_at(const RunReader *run, int64_t step);
const RunCheckpoint *run_reader_latest(const RunReader *run);
const RunCheckpoint *run_reader_at_or_after(const RunReader *run, int64_t step);

/* Returns the checkpoint of that step even if its manifest cannot be read, or NULL if there is none. */
const RunCheckpoint *run_reader_listed(const RunReader *run, int64_t step);

/* Returns the checkpoint in full. It has an `error` if it has been pruned or changed since the run was opened. */
const RunCheckpoint *run_checkpoint_load(Pool *pool, const RunCheckpoint *checkpoint);

/* Returns the step of the checkpoint before this one in its own run. That is 0 for the first, even if it has a fork's
 * parent. */
int64_t run_checkpoint_parent_step(const RunCheckpoint *checkpoint);

/* Returns the digest of the base that a full LoRA checkpoint records. For any other checkpoint it is empty. */
static inline const char *run_checkpoint_base_digest(const RunCheckpoint *checkpoint)
{
    return text_at(json_object_get(checkpoint->manifest, BASE_KEY), "sha256");
}

/* Returns the SHA-256 of the manifest in a checkpoint's folder, or an empty digest if it cannot be read. */
Digest manifest_file_digest(Pool *pool, const char *folder);

/* Returns whether a JSON file's `format_version` is above `known`. Such a file is bad input, and not a failed audit. */
bool format_is_newer(Pool *pool, const char *path, int known);

/* Refuses anything but a regular file. Someone else's folder may hold a pipe or a link to a device, which would never
 * end. */
MUST_CHECK bool file_check_regular(const char *path, Error *error);
