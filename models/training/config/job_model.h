/* A recipe's model and tokenizer, which `model.from` may supply. */
#pragma once

#include "models/training/config/job.h"

/* Set the job's models and their source, and then its companions, and pin the recipe's names for them. */
MUST_CHECK bool job_open_model(Pool *pool, Log *log, TrainJob *job, Error *error);
MUST_CHECK bool job_open_tokenizer(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Whether its vocabulary is no larger than the byte tokenizer needs. */
bool model_fits_byte_tokenizer(const Model *model);

/* `base` with what a stage overrides. It has the same units and parameters. */
MUST_CHECK bool stage_model_build(Pool *pool, const Model *base, const CurriculumStage *stage, const Model **model,
                                  Error *error);

/* Makes the job's models anew from a whole config. */
MUST_CHECK bool job_build_model(Pool *pool, TrainJob *job, const Node *config, Error *error);
