/* Lists the layouts that a curriculum stage's `parallel` keys leave open. */
#pragma once

#include "models/training/planner/input.h"

/* Layouts that differ only in the sizes of their micro-batches and chunks of logits, the largest first. */
typedef struct {
    TrainLayout *items;
    int count;
} LayoutFamily;

typedef struct {
    LayoutFamily *items;
    int count;
} LayoutFamilies;

/* Lists at least one family, the simpler ones first, or says why the ranks or the model rule out every layout. */
MUST_CHECK bool layouts_enumerate(Pool *pool, const PlannerInput *input, LayoutFamilies *families, Error *error);
