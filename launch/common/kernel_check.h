/* Before a GPU does any work, the kernels that its plan will launch are compared briefly with the reference kernels, so
 * that a wrong one spoils no run. Both calls are collective, and check nothing on a CPU. */
#pragma once

#include "launch/common/program.h"
#include "models/inference/plan.h"
#include "models/training/planner/plan.h"

MUST_CHECK bool training_check_kernels(const Session *session, const TrainJob *job, const TrainPlan *plan,
                                       Error *error);
MUST_CHECK bool inference_check_kernels(const InferencePlan *plan, Error *error);
