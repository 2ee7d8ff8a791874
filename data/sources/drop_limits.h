/* The records that sources lose on their way to the batches, as bad or as too long. A few are worth a notice. So many
 * that the model would learn from something else than the user's data are refused. */
#pragma once

#include "data/dataset.h"

/* A recipe that a run has already begun with. What it lost then, it may go on losing. */
typedef struct {
    const Dataset *dataset;
    const Curriculum *curriculum;
    const Node *manifest; /* as dataset_manifest gave it */
} PreviousRun;

/* For a loaded dataset. `precedent` may be NULL. */
MUST_CHECK bool drop_limits_check(Log *log, const Dataset *dataset, const Curriculum *curriculum,
                                  const PreviousRun *precedent, Error *error);
