/* The labels of a classifier's data, and the model's ids for them. The dataset must be loaded. */
#pragma once

#include "data/dataset.h"

/* Each once: in the order of their values if all are whole numbers, and else of their bytes. */
StringList dataset_labels(Pool *pool, const Dataset *dataset);

/* Gives each the id of the model's first label with that name. If `takes_ids`, a whole number that is no name is an id
 * itself. Returns a label for which there is none, or NULL. */
const char *dataset_assign_label_ids(Dataset *dataset, StringList known, bool takes_ids);
