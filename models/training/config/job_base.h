/* The base model of a LoRA job, which training holds in the types that its files have. */
#pragma once

#include "models/training/config/job.h"

/* Refuses LoRA without a model to adapt. Only a dry run can do without one. */
MUST_CHECK bool recipe_check_base(const Recipe *recipe, Error *error);

/* Collective. Matches the source of a LoRA job, and sets each `base_dtype`, which a plan needs. It downloads the
 * weights if need be, except in a dry run, which takes the dtypes of absent ones from their config. */
MUST_CHECK bool job_match_base(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error);
