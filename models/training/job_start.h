/* Looks at where a job starts, without a device and without changing a file. */
#pragma once

#include "models/training/job.h"

/* Refuses what a run would as it starts: its output, its checkpoints, or the weights of `model.from`. It downloads no
 * weights. An outline is for another machine, so it needs none, and its output is not looked at. */
MUST_CHECK bool job_rehearse(Pool *pool, Log *log, const Job *job, int64_t stop_after, Error *error);

/* The fingerprint of the state that the job starts in. It reads every weight. */
MUST_CHECK bool job_first_fingerprint(const Job *job, Label *fingerprint, Error *error);
