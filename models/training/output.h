/* A run's folder while a job trains in it: the lock, and the records that rank 0 keeps there. Every write goes through
 * `lock.path`. */
#pragma once

#include "core/folder_lock.h"
#include "models/training/lineage.h"
#include "models/training/metrics.h"

typedef struct {
    Pool *pool;
    const World *world;
    Log *log;
    const Job *job;
    FolderLock lock; /* zeroed until it is taken */

    /* On rank 0. */
    Metrics metrics;
    Lineage lineage;
    SavedSteps saved;
} RunOutput;

/* Collective. Creates the folder if need be. */
MUST_CHECK bool output_lock(RunOutput *output, Error *error);

/* Collective. The same, for a folder that did not exist when the run looked for checkpoints. */
MUST_CHECK bool output_lock_new(RunOutput *output, Error *error);

/* Collective. Call once the start's checkpoint has proved whole: the later ones are then set aside. */
MUST_CHECK bool output_set_damaged_aside(RunOutput *output, const Start *start, Error *error);

/* Collective. Brings the records to where the run starts. */
MUST_CHECK bool output_begin(RunOutput *output, const Start *start, Error *error);

/* On rank 0. Makes sure that the folder is still this job's and its metrics whole, and adds any record to them. */
MUST_CHECK bool output_record(RunOutput *output, const StepRecord *record, Error *error);

/* Logs sentences that may hold the lock's path. */
void output_notify(const RunOutput *output, Names notices);

/* Puts the folder's name into a message in the place of the lock's path. */
void output_reword(const RunOutput *output, Error *error);

/* A checkpoint's path, as the user would write it now. */
const char *output_checkpoint_name(Pool *pool, const RunOutput *output, int64_t step);
