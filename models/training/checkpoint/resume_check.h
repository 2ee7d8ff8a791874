/* Whether a recipe tells the same story as a checkpoint. It may differ in anything that lies ahead. */
#pragma once

#include "models/training/checkpoint/train_checkpoint.h"

/* Refuses another tokenizer, or a model that computes something else than the checkpoint's, naming the key. */
MUST_CHECK bool resume_check_model(const TrainJob *job, const TrainCheckpoint *snapshot, Error *error);

/* Refuses a recipe that would have changed a step already trained, naming the key. That `is_final` if an earlier
 * MINX had misread the data, so that no recipe gives those steps now. */
MUST_CHECK bool resume_check(const TrainJob *job, const TrainCheckpoint *snapshot, bool *is_final, Error *error);
