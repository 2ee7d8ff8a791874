/* A recipe's model and tokenizer, which `model.from` may supply. */
#pragma once

#include "models/training/job.h"

/* Sets the job's model, its source and its companions, and pins the recipe's names for them. */
MUST_CHECK bool job_open_model(Pool *pool, Log *log, Job *job, Error *error);
