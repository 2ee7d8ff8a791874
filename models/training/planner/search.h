/* Finds the arrangement that is projected to be the fastest of those that fit, and says why. */
#pragma once

#include "models/training/planner/cost_model.h"
#include "models/training/planner/memory.h"

typedef struct {
    TrainLayout layout;
    TrainMemory *memory; /* for each place in the pipeline */
    int64_t peak_bytes;
    StepTime time;
    StringList reasons; /* one for each key that was left to `auto` and had another value to take */
} CurriculumStagePlan;

/* Collective, so that ranks on different devices reach one plan. If nothing fits in memory, gives the smallest. */
MUST_CHECK bool layout_search(Pool *pool, const World *world, const PlannerInput *setting, CurriculumStagePlan *plan,
                              Error *error);
