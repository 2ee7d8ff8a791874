/* Writes a run's checkpoints and prunes the old ones. Where memory allows, the state is copied to the host and a thread
 * does the rest, while the ranks agree between steps on how far it has come. Every call is collective. */
#pragma once

#include "models/training/run_output.h"

typedef struct AsyncCheckpointer AsyncCheckpointer;

/* Wait for the saver before the pool is freed. */
AsyncCheckpointer *checkpointer_open(Pool *pool, TrainEngine *learner, RunOutput *output);

/* Saves the learner's present state, which `record` led to, once any earlier save is complete. Without `waits`, the
 * checkpoint comes about during later calls. A save that waits also gives up the copy's memory, so a stage must end
 * with one. */
MUST_CHECK bool checkpointer_save(AsyncCheckpointer *saver, const StepMetrics *record, bool waits, Error *error);

/* The newest save has proved sound, and once it is complete may replace older ones. */
void checkpointer_allow_pruning(AsyncCheckpointer *saver);

/* Moves the work on, and with `waits` to its end. A failure in the background shows here, or in the next save. */
MUST_CHECK bool checkpointer_advance(AsyncCheckpointer *saver, bool waits, Error *error);

/* The step of the last checkpoint that this saver completed, or 0. */
int64_t checkpointer_latest_step(const AsyncCheckpointer *saver);
