/* Where a run starts: from its seed, from its own newest checkpoint, or from another run's. */
#pragma once

#include "core/log.h"
#include "models/training/checkpoint/train_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"

typedef struct {
    TrainCheckpoint *checkpoint; /* NULL to start from the seed */
    bool resumes;                /* the snapshot is this run's own */
    TrainProgress progress;
    CheckpointList run_checkpoints; /* from start_point_find. Those after the snapshot are damaged */
    int checkpoint_index;           /* the snapshot's */
} StartPoint;

/* Where training goes on in the recipe's output. Like the next, it reads no tensor and changes nothing. */
MUST_CHECK bool start_point_find(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error);

/* Takes the error from reading the start's snapshot. If that is damage in one of the run's own checkpoints, warns and
 * moves to an earlier one. */
MUST_CHECK bool start_point_fall_back(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error);

/* Collective. Refuses sources that lose too many records, unless the recipe's run, or the one that it forks, has begun
 * with the same losses. */
MUST_CHECK bool start_point_check_dropped_records(const World *world, Log *log, const TrainJob *job, Error *error);

/* Collective. A run whose recipe leaves its numerics to `auto` keeps those that it has been trained in. */
MUST_CHECK bool start_point_keep_numerics(const World *world, TrainJob *job, Error *error);
