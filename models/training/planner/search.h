/* Finds the layout that the cost model ranks fastest among those that fit in memory, and says why. */
#pragma once

#include "models/training/planner/cost_model.h"
#include "models/training/planner/memory.h"

typedef struct {
    TrainLayout layout;
    TrainMemory *memory; /* [pipeline rank] */
    int64_t peak_bytes;  /* the largest total among those */
    StepTime time;
    StringList reasons; /* a sentence for each key that was left to `auto` and could have had another value */
} CurriculumStagePlan;

/* Collective, so that ranks on different devices reach the same plan. If no layout fits, it picks the smallest. */
MUST_CHECK bool layout_search(Pool *pool, const World *world, const PlannerInput *input, CurriculumStagePlan *plan,
                              Error *error);
