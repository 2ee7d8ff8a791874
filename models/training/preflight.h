/* Looks at where a job starts, without a device and without changing a file. */
#pragma once

#include "models/training/config/job.h"

/* Refuses what a run would as it starts: its output, its checkpoints, or the weights of `model.from`. It downloads no
 * weights. An outline is for another machine, so it needs none, and its output is not looked at. */
MUST_CHECK bool preflight_check(Pool *pool, Log *log, const TrainJob *job, int64_t stop_after, Error *error);

/* The fingerprint of the state that the job starts in. It reads every weight. */
MUST_CHECK bool preflight_initial_fingerprint(const TrainJob *job, NumberText *fingerprint, Error *error);
