/* The async checkpointer saves a run's checkpoints, and prunes the old ones. Where host memory allows, the state is
 * copied there and a background thread does the rest, while the ranks agree between steps on how far it has come.
 * Otherwise the save blocks. Every call that can fail is collective. */
#pragma once

#include "models/training/run_output.h"

typedef struct AsyncCheckpointer AsyncCheckpointer;

/* Before the pool is freed, a blocking checkpointer_advance must have finished all work. */
AsyncCheckpointer *checkpointer_open(Pool *pool, TrainEngine *engine, RunOutput *output);

/* Saves the engine's present state, after waiting for any earlier save. `metrics` are those of the step that led to it.
 * Unless `blocking`, the checkpoint is completed during later calls. A blocking save also frees the host copy, which
 * has the present layout, so every curriculum stage must end with one. */
MUST_CHECK bool checkpointer_save(AsyncCheckpointer *checkpointer, const StepMetrics *metrics, bool blocking,
                                  Error *error);

/* Keeps the present state in the host copy, so that it can still be saved after the next step. Without the memory for
 * that, it saves the state now. It does nothing if a save of this step has begun. */
MUST_CHECK bool checkpointer_hold(AsyncCheckpointer *checkpointer, const StepMetrics *metrics, Error *error);

/* Saves the state that is held, and blocks. No other save may have begun since, and none may be in progress. */
MUST_CHECK bool checkpointer_save_held(AsyncCheckpointer *checkpointer, Error *error);

/* Declares that the newest save has healthy weights. Once it is complete, older checkpoints may be pruned. */
void checkpointer_allow_pruning(AsyncCheckpointer *checkpointer);

/* Starts the next phase of a save if all ranks are ready, or with `blocking` runs the save to its end. A failure in the
 * background is reported here, or by the next save. */
MUST_CHECK bool checkpointer_advance(AsyncCheckpointer *checkpointer, bool blocking, Error *error);

/* Returns the step of the last checkpoint that this checkpointer completed, or 0. */
int64_t checkpointer_latest_step(const AsyncCheckpointer *checkpointer);
