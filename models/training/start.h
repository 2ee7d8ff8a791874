/* Where a run starts: from its seed, from its own newest checkpoint, or from another run's. */
#pragma once

#include "core/log.h"
#include "models/training/snapshot.h"
#include "models/weights/run_folder.h"

typedef struct {
    Snapshot *snapshot; /* NULL to start from the seed */
    bool resumes;       /* the snapshot is this run's own */
    Progress progress;
    CheckpointList own; /* from start_find. Those after the snapshot are damaged */
    int own_index;      /* the snapshot's */
} Start;

/* Where training goes on in the recipe's output. Like the next, it reads no tensor and changes nothing. */
MUST_CHECK bool start_find(Pool *pool, const Job *job, Log *log, Start *start, Error *error);

/* Takes the error from reading the start's snapshot. If that is damage in one of the run's own checkpoints, warns and
 * moves to an earlier one. */
MUST_CHECK bool start_fall_back(Pool *pool, const Job *job, Log *log, Start *start, Error *error);

/* Collective. Refuses sources that lose too many records, unless the recipe's run, or the one that it forks, has begun
 * with the same losses. */
MUST_CHECK bool start_check_attrition(const World *world, Log *log, const Job *job, Error *error);

/* Collective. A run whose recipe leaves its numerics to `auto` keeps those that it has been trained in. */
MUST_CHECK bool start_keep_numerics(const World *world, Job *job, Error *error);
