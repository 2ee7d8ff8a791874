/* A training checkpoint: the state, and a manifest that says how it came about. */
#pragma once

#include "models/training/planner/plan.h"
#include "parallel/checkpoint/checkpoint.h"

/* How far a run has come, and from where. */
typedef struct {
    int64_t step;
    int64_t diverged_in_a_row;
    SourcePosition *origin; /* of each source before step 1; not the beginning in a fork */
    json_t *forked_from;    /* NULL unless it is a fork */
    json_t *started_from;   /* NULL unless its first weights were another model's */
} TrainProgress;

typedef struct {
    Checkpoint stored;
    int64_t step, optimizer_steps, diverged_in_a_row;
    const char *fingerprint, *metrics_sha256;
    NumericsChoice numerics;
    const Node *config, *recipe, *data, *operator_versions, *origin, *positions, *lineage;
    const Node *forked_from, *started_from; /* or NULL */
} TrainCheckpoint;

/* Reads the manifest of a checkpoint, or of a run's newest. */
MUST_CHECK bool train_checkpoint_open(Pool *pool, const char *path, TrainCheckpoint *snapshot, Error *error);

/* The same for a snapshot whose checkpoint is open. */
MUST_CHECK bool train_checkpoint_read_manifest(TrainCheckpoint *snapshot, Error *error);

/* Reads a manifest's `origin` or `positions` for the sources of `dataset`. One that it lacks is at its beginning. */
MUST_CHECK bool train_checkpoint_data_positions(Pool *pool, const Node *node, const Dataset *dataset,
                                                SourcePosition **positions, Error *error);

/* The first operator that now gives other bits than when the checkpoint was written, or NULL. */
const char *train_checkpoint_changed_operator(const TrainCheckpoint *snapshot);

/* Collective. Checks the files' digests and the loaded state's fingerprint. */
MUST_CHECK bool train_checkpoint_load(const TrainCheckpoint *snapshot, TrainState *state, Error *error);

/* The manifest, as a new object, of a state with this fingerprint. The run's records and the files are left to add. */
json_t *train_checkpoint_build_manifest(const TrainJob *job, const TrainPlan *plan, const TrainProgress *progress,
                                        const TrainState *state, const char *fingerprint);
