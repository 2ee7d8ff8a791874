/* The ranks to plan for: this job's, or in a dry run others. */
#pragma once

#include "launch/common/program.h"
#include "models/training/planner/plan.h"

enum { MAX_RANKS = 1000000 };

/* What the user asked for; 0 where they did not. */
typedef struct {
    int64_t ranks, memory;
} ResourceOverrides;

/* Collective. For an outline the ranks are those of the recipe's profile, and unless their number is known, the fewest
 * of 1, 2, 4 and so on nodes that fit. */
MUST_CHECK bool resources_plan_training(const Session *session, ResourceOverrides overrides, TrainJob *job,
                                        TrainPlan *plan, Error *error);

/* Ranks of the profile that is named, or with NULL such as share this host. */
MUST_CHECK bool resources_simulate(const Session *session, const char *profile, ResourceOverrides overrides,
                                   TrainResources *resources, Error *error);
