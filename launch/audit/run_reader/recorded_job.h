/* The job that a run recorded, rebuilt without its data. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* The job that a checkpoint's recipe describes. It has the sizes and digests of the data and the tokenizer, and not the
 * things themselves. */
MUST_CHECK bool recorded_job_from_checkpoint(Pool *pool, const RunCheckpoint *saved, TrainJob *job, Error *error);

/* The same for a run's resolved recipe, with the newest checkpoint's digests if there is one. */
MUST_CHECK bool recorded_job_from_run(Pool *pool, const RunReader *dossier, TrainJob *job, Error *error);
