/* The arrangements that a stage's `parallel` keys leave open. */
#pragma once

#include "models/training/planner/input.h"

/* Those that differ only in their micro-batches and chunks of logits, from the largest to the smallest. */
typedef struct {
    TrainLayout *items;
    int count;
} LayoutFamily;

typedef struct {
    LayoutFamily *items;
    int count;
} LayoutFamilies;

/* Gives at least one, or refuses a layout that the ranks or the model rule out. Plainer ones come first. */
MUST_CHECK bool layouts_enumerate(Pool *pool, const PlannerInput *setting, LayoutFamilies *ladders, Error *error);
