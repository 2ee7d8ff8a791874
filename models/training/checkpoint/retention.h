/* Which of a run's checkpoints stay. Only one that MINX saved in passing, and that is still as MINX left it, ever goes.
 */
#pragma once

#include "core/log.h"
#include "models/training/config/recipe.h"

typedef struct {
    int64_t step;
    double loss, validation_loss; /* from its step's metrics; NaN where there is none */
    int64_t keep;                 /* the largest `checkpoint.keep` of an earlier start that has kept it, or 0 */
    bool kept_for_good;           /* a reason has been found that lasts */
} SavedStep;

typedef struct {
    SavedStep *items; /* ascending */
    int count;
} SavedSteps;

/* Lists the checkpoints of these steps, which earlier starts saved, without their losses. */
SavedSteps retention_list_saved(Pool *pool, const char *run, const int64_t *steps, int count);

/* Removes from the folder `run`, and from the list, those beyond the newest `checkpoint.keep` that have no reason to
 * stay. `notices` gains a sentence for each that stays against what the user may expect. It may run on any thread. */
void retention_prune(Pool *pool, const char *run, const Recipe *recipe, SavedSteps *saved, StringList *notices);

/* Frees the space that killed saves and removals still take. What is not plainly theirs is set aside. */
MUST_CHECK bool retention_remove_partial(Pool *pool, const char *run, StringList *notices, Error *error);
