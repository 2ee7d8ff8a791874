/* A run's folder while a job trains in it: the lock, and the records that rank 0 keeps there. Every write goes through
 * `lock.path`. */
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

    /* On rank 0. */
    TrainMetrics metrics;
    Lineage lineage;
    SavedSteps saved;
} RunOutput;

/* Collective. Creates the folder if need be. */
MUST_CHECK bool run_output_lock(RunOutput *output, Error *error);

/* Collective. The same, for a folder that did not exist when the run looked for checkpoints. */
MUST_CHECK bool run_output_lock_new(RunOutput *output, Error *error);

/* Collective. Call once the start's checkpoint has proved whole: the later ones are then set aside. */
MUST_CHECK bool run_output_set_damaged_aside(RunOutput *output, const StartPoint *start, Error *error);

/* Collective. Brings the records to where the run starts. */
MUST_CHECK bool run_output_begin(RunOutput *output, const StartPoint *start, Error *error);

/* On rank 0. Makes sure that the folder is still this job's and its metrics whole, and adds any record to them. */
MUST_CHECK bool run_output_log_step(RunOutput *output, const StepMetrics *record, Error *error);

/* Logs sentences that may hold the lock's path. */
void run_output_log_notices(const RunOutput *output, StringList notices);

/* Puts the folder's name into a message in the place of the lock's path. */
void run_output_reword_error(const RunOutput *output, Error *error);

/* A checkpoint's path, as the user would write it now. */
const char *run_output_checkpoint_path(Pool *pool, const RunOutput *output, int64_t step);
