/* What a run's folder or a lone checkpoint says of itself. Nothing here is trusted, and nothing is written. */
#pragma once

#include "launch/audit/dossier/values.h"
#include "models/training/snapshot.h"
#include "models/weights/run_folder.h"

typedef struct {
    const char *folder;
    int64_t step;      /* in a run, by the folder's name */
    json_t *manifest;  /* NULL if it cannot be read */
    const char *fault; /* and then why */
    bool trained;      /* otherwise it holds weights alone, and of `snapshot` only the checkpoint is set */
    Snapshot snapshot;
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

/* The stretches of a checkpoint's lineage that belong to its own run, and not to one that it was forked from. */
Range saved_stretches(const Saved *saved);
json_t *saved_stretch(const Saved *saved, int64_t index);

/* What trained a step: an object with `layout`, `hardware`, `numerics` and `operator_versions`. NULL if no checkpoint
 * has been saved since. */
json_t *dossier_stretch(const Dossier *dossier, int64_t step);

/* Of the checkpoint before it in its own run. 0 for the first, whose parent if any is a fork's, and where it is not
 * recorded. */
int64_t saved_parent_step(const Saved *saved);

/* Of the manifest in a checkpoint's folder. Empty if that cannot be read. */
Digest manifest_digest(Pool *pool, const char *folder);

/* Someone else's folder may hold a pipe or a link to a device, whose reading would never end. */
MUST_CHECK bool file_check_plain(const char *path, Error *error);
