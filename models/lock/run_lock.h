/* The lock of a training run, and its place in the run's folder. */
#pragma once

#include "models/lock/lock.h"
#include "models/training/checkpoint/start_point.h"

/* Collective. It reads all of the starting weights, unless the run resumes: its own lock then has their digest.
 * `start` is where the run has been loaded from, or NULL before that. */
MUST_CHECK bool lock_of_run(LockContext site, const TrainJob *job, const StartPoint *start, json_t **lock,
                            Error *error);

/* Collective. Makes `lock` that of the run, which is about to train `first_step`. One that differs from it is kept as
 * minx.lock.old-N, and the differences are told. */
MUST_CHECK bool lock_save_in_run(LockContext site, const char *run, json_t *lock, int64_t first_step, Error *error);
