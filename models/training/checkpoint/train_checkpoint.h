/* A training checkpoint: the weights and optimizer moments, and a manifest with all else that a resume needs. */
#pragma once

#include "models/training/planner/plan.h"
#include "parallel/checkpoint/checkpoint.h"

/* How far a run has come, and from where. */
typedef struct {
    int64_t step; /* the last that has been trained */
    int64_t diverged_in_a_row;
    int64_t post_training_tokens; /* in the DPO and GRPO steps so far */
    SourcePosition *origin; /* [sources]: where each source stood before step 1, which in a fork is not its beginning */
    json_t *forked_from;    /* NULL unless the run is a fork */
    json_t *started_from;   /* NULL unless its first weights were a pretrained model's */
    json_t *base;           /* NULL unless it trains an adapter */
} TrainProgress;

/* The members from `step` to `started_from` are the manifest's keys. */
typedef struct {
    Checkpoint stored; /* the folder, its manifest and its files */
    int64_t step, optimizer_steps, diverged_in_a_row, post_training_tokens;
    const char *fingerprint, *metrics_sha256;
    NumericsChoice numerics;
    const Node *config, *recipe, *data, *operator_versions, *origin, *positions, *lineage;
    const Node *forked_from, *started_from; /* each may be NULL */

    /* Its recipe gives these, for the curriculum stage that `step` lies in. */
    Objective objective;
    int64_t steps_in_stage; /* those that have been trained */
} TrainCheckpoint;

/* Reads the manifest of the checkpoint at `path`, or of the newest checkpoint of the run at `path`. */
MUST_CHECK bool train_checkpoint_open(Pool *pool, const char *path, TrainCheckpoint *checkpoint, Error *error);

/* Fills in the other members of a checkpoint whose `stored` is already open. */
MUST_CHECK bool train_checkpoint_read_manifest(TrainCheckpoint *checkpoint, Error *error);

/* Reads a manifest's `origin` or `positions` for the sources of `dataset`. One that it lacks is at its beginning. */
MUST_CHECK bool train_checkpoint_data_positions(Pool *pool, const Node *node, const Dataset *dataset,
                                                SourcePosition **positions, Error *error);

/* Returns the first operator that now gives other bits than when the checkpoint was written, or NULL. */
const char *train_checkpoint_changed_operator(const TrainCheckpoint *checkpoint);

/* Collective. Loads the state, and checks the files' digests and the loaded state's fingerprint. */
MUST_CHECK bool train_checkpoint_load(const TrainCheckpoint *checkpoint, TrainState *state, Error *error);

/* Returns the manifest of a state with this fingerprint, as a new object. The caller adds the lineage and the metrics'
 * digest, and the checkpoint's writer the files. */
json_t *train_checkpoint_build_manifest(const TrainJob *job, const TrainPlan *plan, const TrainProgress *progress,
                                        const TrainState *state, const char *fingerprint);
