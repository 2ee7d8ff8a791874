/* The generation config that a job's checkpoints carry, so that a reply ends where training taught it to. */
#pragma once

#include "models/training/config/job.h"

/* Call this once the tokenizer is open. It keeps the pretrained model's generation config, and applies the BOS, EOS and
 * padding token ids of the recipe's `model.config`. */
MUST_CHECK bool job_open_generation_config(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Call this once the data is loaded. If it has conversations, the tokens that end their turns become EOS tokens. */
void job_add_chat_eos_tokens(Pool *pool, TrainJob *job);
