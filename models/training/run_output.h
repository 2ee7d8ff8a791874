/* A run's output folder while a job trains in it: its lock, and the metrics, samples and lineage that rank 0 keeps
 * there. Every write goes through `lock.path`, which leads to the locked folder even if that is renamed. */
#pragma once

#include "core/io/folder_lock.h"
#include "models/training/checkpoint/lineage.h"
#include "models/training/logging/metrics.h"

typedef struct {
    Pool *pool;
    const World *world;
    Log *log;
    const TrainJob *job;
    FolderLock lock; /* zeroed until it is taken */

    /* Only rank 0 uses these. */
    TrainMetrics metrics;
    GuardedFile samples; /* it has no path unless the run has a GRPO stage */
    Lineage lineage;
    SavedSteps saved;
} RunOutput;

/* Collective. Creates the folder if need be, and locks it. */
MUST_CHECK bool run_output_lock(RunOutput *output, Error *error);

/* Collective. Locks a folder that did not exist when the run looked for checkpoints, and fails if it now has some. */
MUST_CHECK bool run_output_lock_new(RunOutput *output, Error *error);

/* Collective. Moves aside the checkpoints after the start point's. Call it once that one has proved whole. */
MUST_CHECK bool run_output_set_damaged_aside(RunOutput *output, const StartPoint *start, Error *error);

/* Collective. Prepares the checkpoints' folder, writes the resolved recipe, and rewinds the logs to the start. */
MUST_CHECK bool run_output_begin(RunOutput *output, const StartPoint *start, Error *error);

/* Only rank 0 calls this. It makes sure that the folder is still this job's and that its logs are whole, and
 * then appends `metrics`, with its samples, unless that is NULL. */
MUST_CHECK bool run_output_log_step(RunOutput *output, const StepMetrics *metrics, Error *error);

/* Makes the logs durable. Any thread of rank 0 may call it. */
MUST_CHECK bool run_output_sync_logs(const RunOutput *output, Error *error);

/* `lock.path` means nothing to a user, so these two put the folder's name in its place. */
void run_output_log_notices(const RunOutput *output, StringList notices);
void run_output_reword_error(const RunOutput *output, Error *error);

/* Returns a checkpoint's path, as the user would write it now. */
const char *run_output_checkpoint_path(Pool *pool, const RunOutput *output, int64_t step);
