/* Until a fork has a checkpoint of its own, it holds on to its parent's with hard links. So the same command forks the
 * same step after a kill, though the parent has moved on and pruned it. */
#pragma once

#include "models/training/checkpoint/train_checkpoint.h"

typedef struct {
    const char *name;   /* where the checkpoint lay in its run, or NULL if that is where `folder` leads */
    const char *folder; /* what to read: a checkpoint, or a run for its newest */
} ForkParent;

/* What the recipe's `fork` means for an output that has no checkpoint yet. */
MUST_CHECK bool fork_parent_find(Pool *pool, const Recipe *recipe, ForkParent *parent, Error *error);

/* Whether `fork`, as a recipe gives it, is this checkpoint's path or its run's. */
bool fork_names_checkpoint(Pool *pool, const char *fork, const char *checkpoint);

/* Where links cannot be made, as between file systems, only the parent's name is kept. */
MUST_CHECK bool fork_parent_pin(const char *run, const char *name, const TrainCheckpoint *parent, Error *error);

MUST_CHECK bool fork_parent_unpin(const char *run, Error *error);
