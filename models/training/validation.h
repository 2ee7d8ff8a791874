/* The loss on the held-out rows: of all of them together, and of each source's. */
#pragma once

#include "models/training/learner.h"

/* Collective. Each loss is the mean over every held-out target, or over evenly spaced rows if the recipe limits them.
 */
MUST_CHECK bool validation_run(Learner *learner, BatchShape shape, StepRecord *record, Error *error);
