/* Finds the arrangement that is projected to be the fastest of those that fit, and says why. */
#pragma once

#include "models/training/planner/memory.h"
#include "models/training/planner/projection.h"

typedef struct {
    Arrangement arrangement;
    MemoryPlan *memory; /* for each place in the pipeline */
    int64_t peak;
    StepTime time;
    Names reasons; /* one for each key that was left to `auto` and had another value to take */
} StagePlan;

/* Collective, so that ranks on different devices reach one plan. If nothing fits in memory, gives the smallest. */
MUST_CHECK bool stage_plan_search(Pool *pool, const World *world, const Setting *setting, StagePlan *plan,
                                  Error *error);
