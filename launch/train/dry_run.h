/* What minx-train --dry-run prints: each curriculum stage's layout, memory and projected speed. */
#pragma once

#include "launch/common/program.h"
#include "models/training/planner/plan.h"

/* Collective. Unless the plan is for a hardware profile, it first calibrates the cost model by timing a matmul here. */
MUST_CHECK bool dry_run_report(const Session *session, const TrainJob *job, TrainPlan *plan, Error *error);
