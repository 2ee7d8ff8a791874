/* The recipe's `model.add_tokens`: what it does to the tokenizer, to the vocabulary and to the pretrained rows. */
#pragma once

#include "models/training/config/job.h"

/* Adds the tokens to the job's open tokenizer, and builds its models anew with rows for them. */
MUST_CHECK bool job_add_tokens(Pool *pool, TrainJob *job, Error *error);

/* Stands in for that where the tokenizer is not opened. Each token counts as new, unless the recipe states a vocabulary
 * that has grown already. */
MUST_CHECK bool job_assume_added_tokens(Pool *pool, TrainJob *job, Error *error);
