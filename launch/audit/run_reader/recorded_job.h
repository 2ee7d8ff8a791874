/* Rebuilds the training job that a run recorded, without opening its data. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* Builds the job of a full checkpoint's recipe. It has only the sizes and digests of the data and the tokenizer. */
MUST_CHECK bool recorded_job_from_checkpoint(Pool *pool, const RunCheckpoint *checkpoint, TrainJob *job, Error *error);

/* Builds the job of a run's resolved recipe, with the latest checkpoint's digests if there is a checkpoint. */
MUST_CHECK bool recorded_job_from_run(Pool *pool, const RunReader *run, TrainJob *job, Error *error);
