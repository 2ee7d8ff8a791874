/* The arrangements that a stage's `parallel` keys leave open. */
#pragma once

#include "models/training/planner/setting.h"

/* Those that differ only in their micro-batches and chunks of logits, from the largest to the smallest. */
typedef struct {
    Arrangement *items;
    int count;
} Ladder;

typedef struct {
    Ladder *items;
    int count;
} Ladders;

/* Gives at least one, or refuses a layout that the ranks or the model rule out. Plainer ones come first. */
MUST_CHECK bool arrangements_list(Pool *pool, const Setting *setting, Ladders *ladders, Error *error);
