/* Opens a recipe's `model.from`: a pretrained model, or an adapter together with its base. */
#pragma once

#include "models/training/config/job.h"

/* Sets the job's source, and pins the recipe's names. */
MUST_CHECK bool job_open_source(Pool *pool, Log *log, TrainJob *job, Error *error);

/* If the source is an adapter, makes its LoRA config the recipe's. Keys that the recipe gives must agree with it.
 * `config` is the model's. */
MUST_CHECK bool job_adopt_adapter(Pool *pool, TrainJob *job, const Node *config, Error *error);
