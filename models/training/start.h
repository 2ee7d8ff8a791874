/* Where a run starts: from its seed, from its own newest checkpoint, or from another run's. */
#pragma once

#include "core/log.h"
#include "models/training/snapshot.h"

typedef struct {
    Snapshot *snapshot; /* NULL to start from the seed */
    bool resumes;       /* the snapshot is this run's own */
    Progress progress;
} Start;

/* It reads manifests and changes nothing. */
MUST_CHECK bool start_find(Pool *pool, const Job *job, Log *log, Start *start, Error *error);

/* Collective. A run whose recipe leaves its numerics to `auto` keeps those that it has been trained in. */
MUST_CHECK bool start_keep_numerics(const World *world, Job *job, Error *error);
