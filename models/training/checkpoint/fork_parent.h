/* Until a fork has a checkpoint of its own, it pins its parent's with hard links. So the same command forks the same
 * step after a kill, though the parent run has moved on and pruned that checkpoint. */
#pragma once

#include "models/training/checkpoint/train_checkpoint.h"

typedef struct {
    const char *name;   /* where the pinned checkpoint lay in its own run; NULL if none is pinned */
    const char *folder; /* what to read: a checkpoint, or a run for its newest */
} ForkParent;

/* Finds what the recipe's `fork` means for an output folder that has no checkpoint yet. */
MUST_CHECK bool fork_parent_find(Pool *pool, const Recipe *recipe, ForkParent *parent, Error *error);

/* Returns whether `fork`, as a recipe gives it, is this checkpoint's path or its run's. */
bool fork_names_checkpoint(Pool *pool, const char *fork, const char *checkpoint);

/* Pins `parent`, whose path is `name`, in the folder `run`. Where hard links cannot be made, as between file systems,
 * only the name is recorded. */
MUST_CHECK bool fork_parent_pin(const char *run, const char *name, const TrainCheckpoint *parent, Error *error);

MUST_CHECK bool fork_parent_unpin(const char *run, Error *error);

/* Fills the folder `links` with hard links to all of a checkpoint's files, or removes it if any cannot be made. */
MUST_CHECK bool checkpoint_link_files(Pool *pool, const Checkpoint *parent, const char *links, Error *error);
