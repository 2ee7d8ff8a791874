/* Where a run starts: from its seed, from its own newest checkpoint, or from another run's. */
#pragma once

#include "core/log.h"
#include "models/training/snapshot.h"

typedef struct {
    Snapshot *snapshot; /* NULL to start from the seed */
    bool resumes;       /* the snapshot is this run's own */
    Progress progress;
} Start;

/* Where training goes on in the recipe's output. Like the next two, it reads manifests and changes nothing. */
MUST_CHECK bool start_find(Pool *pool, const Job *job, Log *log, Start *start, Error *error);

/* Where the run began, whatever its output holds now: at the recipe's fork, or else with no snapshot. */
MUST_CHECK bool start_first(Pool *pool, const Job *job, Log *log, Start *start, Error *error);

/* After one of the run's own checkpoints. Whether the recipe agrees with it is left to history_check. */
MUST_CHECK bool start_after(Pool *pool, const Job *job, Snapshot *snapshot, Start *start, Error *error);

/* Collective. A run whose recipe leaves its numerics to `auto` keeps those that it has been trained in. */
MUST_CHECK bool start_keep_numerics(const World *world, Job *job, Error *error);
