/* The loss on the held-out rows: of all of them together, and of each source's. */
#pragma once

#include "models/training/engine.h"

/* Collective. Each loss is the mean over every held-out target, or over evenly spaced rows if the recipe limits them.
 */
MUST_CHECK bool validation_run(TrainEngine *learner, BatchShape shape, StepMetrics *record, Error *error);

/* Of all in the held-out data that decides those losses. `data` is as dataset_identity gives it. */
Digest validation_digest(const json_t *data);

/* A new object with `every`, `max_sequences` (0 for no limit), that digest as `sha256`, and the held-out tokens of
 * each source that has any as `sources`. */
json_t *validation_describe(ValidationConfig evaluation, const json_t *data);
