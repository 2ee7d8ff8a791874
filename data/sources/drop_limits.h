/* Limits on the records that a source may drop, as bad or as overlong. A few drops get a notice. So many that the model
 * would learn from something other than the user's data are an error. */
#pragma once

#include "data/dataset.h"

/* The recipe with which a run has already begun. What it dropped then, it may go on dropping. */
typedef struct {
    const Dataset *dataset;
    const Curriculum *curriculum;
    const Node *manifest; /* as dataset_manifest gave it */
} PreviousRun;

/* Checks every source of a loaded dataset. `previous` may be NULL. */
MUST_CHECK bool drop_limits_check(Log *log, const Dataset *dataset, const Curriculum *curriculum,
                                  const PreviousRun *previous, Error *error);
