/* What a run's folder or a lone checkpoint says of itself. Nothing here is trusted, and nothing is written. */
#pragma once

#include "launch/audit/dossier/values.h"
#include "models/training/snapshot.h"
#include "models/weights/run_folder.h"

/* A manifest repeats the recipe and the lineage, which grow with the run. So of a run's checkpoints only the newest
 * is held whole. The others are brief: their `manifest` has only `fingerprint`, `parent`, `forked_from` and
 * `metrics_sha256`, and their `snapshot` only `step` and `updates`. */
typedef struct {
    const char *folder;
    int64_t step;      /* in a run, by the folder's name */
    json_t *manifest;  /* NULL if it cannot be read */
    const char *fault; /* and then why */
    Digest digest;     /* of the manifest's file; empty if that cannot be read */
    bool is_brief;
    bool trained; /* otherwise it holds weights alone, and of `snapshot` only the checkpoint is set */
    Snapshot snapshot;
    json_t *validation; /* by its recipe, as validation_describe gives it */
} Saved;

typedef struct {
    const char *path;
    bool is_run;
    const char *metrics;    /* the file's path. A checkpoint has that of the run in which it lies, or NULL */
    const char *recipe;     /* the path of a run's resolved recipe */
    json_t *lock;           /* a run's, or NULL */
    const char *lock_fault; /* if it has one that cannot be read */
    Saved *saved;           /* by rising step */
    int count;
    CheckpointList list;
} Dossier;

/* Refuses only what is neither a run nor a checkpoint, or is of a newer format. */
MUST_CHECK bool dossier_open(Pool *pool, const char *path, Dossier *dossier, Error *error);

/* Likewise, for a command that has no use for a lone checkpoint. */
MUST_CHECK bool dossier_open_run(Pool *pool, const char *path, Dossier *dossier, Error *error);

/* These three pass over checkpoints whose manifests cannot be read, and give NULL if none is left. */
const Saved *dossier_at(const Dossier *dossier, int64_t step);
const Saved *dossier_newest(const Dossier *dossier);
/* The first that was saved once `step` had been trained. */
const Saved *dossier_witness(const Dossier *dossier, int64_t step);

/* Whether or not its manifest can be read. NULL if the run has none for that step. */
const Saved *dossier_listed(const Dossier *dossier, int64_t step);

/* The same checkpoint, whole. It has a fault if it has been pruned or changed since the dossier was opened. */
const Saved *saved_load(Pool *pool, const Saved *saved);

/* Of the checkpoint before it in its own run. 0 for the first, whose parent if any is a fork's. */
int64_t saved_parent_step(const Saved *saved);

/* Of the manifest in a checkpoint's folder. Empty if that cannot be read. */
Digest manifest_digest(Pool *pool, const char *folder);

/* Whether a file of JSON has a `format_version` above this. Such a file is bad input, and no fault. */
bool format_is_newer(Pool *pool, const char *path, int known);

/* Someone else's folder may hold a pipe or a link to a device, whose reading would never end. */
MUST_CHECK bool file_check_plain(const char *path, Error *error);
