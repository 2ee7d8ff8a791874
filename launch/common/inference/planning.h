/* Chooses the parallel layout for inference, and calls inference_plan_create for it: on this job's own ranks, or in a
 * dry run on simulated ones. */
#pragma once

#include "launch/common/inference/inference.h"

/* Sets `inference->placement` for this job's ranks, with rank 0 on the last pipeline stage. The ranks that the tensor
 * and pipeline axes leave over form replicas of the model. */
MUST_CHECK bool inference_place(Inference *inference, Error *error);

/* Collective. Sets `inference->plan` for that placement, and on a GPU checks the kernels that the plan launches. */
MUST_CHECK bool inference_plan_here(Inference *inference, EngineConfig config, Error *error);

/* Collective. Sets `inference->plan` for --hardware and --ranks. Without --ranks it takes the fewest of 1, 2, 4 and so
 * on that fit, or else the most that the model can use. */
MUST_CHECK bool inference_plan_simulated(Inference *inference, EngineConfig config, Error *error);
