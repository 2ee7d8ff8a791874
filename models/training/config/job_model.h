/* Opens a job's model and tokenizer, from the recipe or from the pretrained model that `model.from` names. */
#pragma once

#include "models/training/config/job.h"

/* Sets the job's source and its models, and pins the recipe's `model.from` to the revision that was opened. */
MUST_CHECK bool job_open_model(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Call this after job_open_model. It sets the job's assets, and pins the recipe's `tokenizer` in the same way. */
MUST_CHECK bool job_open_tokenizer(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Returns whether the model's vocabulary is no larger than the byte tokenizer needs. */
bool model_fits_byte_tokenizer(const Model *model);

/* Sets `model` to `base` with a curriculum stage's overrides. It has the same units and parameters. */
MUST_CHECK bool stage_model_build(Pool *pool, const Model *base, const CurriculumStage *stage, const Model **model,
                                  Error *error);

/* Builds the job's models anew from a complete config. */
MUST_CHECK bool job_build_model(Pool *pool, TrainJob *job, const Node *config, Error *error);
