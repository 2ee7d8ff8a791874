/* What minx-train says in place of a run. */
#pragma once

#include "launch/common/program.h"
#include "models/training/planner/plan.h"

/* Collective. Unless the plan is for a hardware profile, its projections follow a matrix product that is timed here. */
MUST_CHECK bool dry_run_report(const Session *session, const TrainJob *job, TrainPlan *plan, Error *error);
