/* The hardware to plan for: this job's own ranks, or in a dry run those of a hardware profile. */
#pragma once

#include "launch/common/program.h"
#include "models/training/planner/plan.h"

enum { MAX_RANKS = 1000000 };

/* The ranks, and the bytes of each, that the user asks to plan for. 0 means not given. */
typedef struct {
    int64_t ranks, memory;
} ResourceOverrides;

/* Collective. Makes the plan of a training job. For a job that is `model_only`, the ranks are those of the recipe's
 * hardware profile. Unless their number is known, it then takes the fewest of 1, 2, 4 and so on nodes that fit. */
MUST_CHECK bool resources_plan_training(const Session *session, ResourceOverrides overrides, TrainJob *job,
                                        TrainPlan *plan, Error *error);

/* Describes `overrides.ranks` ranks of the named profile, or with NULL as many that share this host. */
MUST_CHECK bool resources_simulate(const Session *session, const char *profile, ResourceOverrides overrides,
                                   TrainResources *resources, Error *error);
