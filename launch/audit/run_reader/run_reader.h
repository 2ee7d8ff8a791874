/* What a run's folder or a lone checkpoint says of itself. Nothing here is trusted, and nothing is written. */
#pragma once

#include "launch/audit/run_reader/json_values.h"
#include "models/training/checkpoint/train_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"

/* A manifest repeats the recipe and the lineage, which grow with the run. So of a run's checkpoints only the newest
 * is held whole. The others are brief: their `manifest` has only `fingerprint`, `parent`, `forked_from` and
 * `metrics_sha256`, and their `snapshot` only `step` and `updates`. */
typedef struct {
    const char *folder;
    int64_t step;      /* in a run, by the folder's name */
    json_t *manifest;  /* NULL if it cannot be read */
    const char *error; /* and then why */
    Digest digest;     /* of the manifest's file; empty if that cannot be read */
    bool is_summary;
    bool trained; /* otherwise it holds weights alone, and of `snapshot` only the checkpoint is set */
    TrainCheckpoint train;
    json_t *validation; /* by its recipe, as validation_describe gives it */
} RunCheckpoint;

typedef struct {
    const char *path;
    bool is_run;
    const char *metrics_path;   /* the file's path. A checkpoint has that of the run in which it lies, or NULL */
    const char *recipe_path;    /* the path of a run's resolved recipe */
    json_t *lock;               /* a run's, or NULL */
    const char *lock_error;     /* if it has one that cannot be read */
    RunCheckpoint *checkpoints; /* by rising step */
    int count;
    CheckpointList list;
} RunReader;

/* Refuses only what is neither a run nor a checkpoint, or is of a newer format. */
MUST_CHECK bool run_reader_open(Pool *pool, const char *path, RunReader *dossier, Error *error);

/* Likewise, for a command that has no use for a lone checkpoint. */
MUST_CHECK bool run_reader_open_run(Pool *pool, const char *path, RunReader *dossier, Error *error);

/* These three pass over checkpoints whose manifests cannot be read, and give NULL if none is left. */
const RunCheckpoint *run_reader_at(const RunReader *dossier, int64_t step);
const RunCheckpoint *run_reader_latest(const RunReader *dossier);
/* The first that was saved once `step` had been trained. */
const RunCheckpoint *run_reader_at_or_after(const RunReader *dossier, int64_t step);

/* Whether or not its manifest can be read. NULL if the run has none for that step. */
const RunCheckpoint *run_reader_listed(const RunReader *dossier, int64_t step);

/* The same checkpoint, whole. It has a fault if it has been pruned or changed since the dossier was opened. */
const RunCheckpoint *run_checkpoint_load(Pool *pool, const RunCheckpoint *saved);

/* Of the checkpoint before it in its own run. 0 for the first, whose parent if any is a fork's. */
int64_t run_checkpoint_parent_step(const RunCheckpoint *saved);

/* Of the manifest in a checkpoint's folder. Empty if that cannot be read. */
Digest manifest_file_digest(Pool *pool, const char *folder);

/* Whether a file of JSON has a `format_version` above this. Such a file is bad input, and no fault. */
bool format_is_newer(Pool *pool, const char *path, int known);

/* Someone else's folder may hold a pipe or a link to a device, whose reading would never end. */
MUST_CHECK bool file_check_regular(const char *path, Error *error);
