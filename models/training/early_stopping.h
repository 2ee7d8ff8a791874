/* Early stopping (`eval.patience`): a run ends once its validation loss has failed to fall so many times in a row. The
 * count starts again with each stage whose loss cannot be compared with the one before. */
#pragma once

#include "models/training/engine.h"

typedef struct {
    const Recipe *recipe;
    int64_t best_step; /* 0 before the first finite loss */
    double best_loss;
    int64_t evaluations_since_best;
} EarlyStopping;

/* Refuses a patience that could never run out. The job's data must be loaded. */
MUST_CHECK bool early_stopping_check(const Recipe *recipe, Error *error);

/* Collective. A run that resumes after `step` finds its evaluations so far in its metrics. */
EarlyStopping early_stopping_create(const World *world, const Recipe *recipe, bool resumes, int64_t step);

/* Call this after every step. Returns whether the recipe has a patience and the step is the best so far. */
bool early_stopping_update(EarlyStopping *stopping, const StepMetrics *metrics);

static inline bool early_stopping_is_due(const EarlyStopping *stopping)
{
    int64_t patience = stopping->recipe->validation.patience;
    return patience > 0 && stopping->evaluations_since_best >= patience;
}
