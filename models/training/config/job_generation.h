/* The settings for generation that a job's checkpoints carry, so that a reply ends where training taught it to. */
#pragma once

#include "models/training/config/job.h"

/* Once the tokenizer is open: keeps the starting model's settings, and obeys the token ids of the recipe's config. */
MUST_CHECK bool job_open_generation_config(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Once the data is loaded: the tokens that end the turns of its conversations end replies too. */
void job_add_chat_eos_tokens(Pool *pool, TrainJob *job);
