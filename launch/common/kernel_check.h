/* Before a GPU does any work, the kernels that its plan will launch are checked briefly, so that a wrong one spoils no
 * run. Both are collective, and do nothing on a CPU. */
#pragma once

#include "launch/common/program.h"
#include "models/inference/engine/model_runner.h"
#include "models/training/planner/plan.h"

MUST_CHECK bool training_check_kernels(const Session *session, const TrainJob *job, const TrainPlan *plan,
                                       Error *error);
MUST_CHECK bool inference_check_kernels(RunnerPlan plan, Error *error);
