/* The class labels in an image classifier's data, and the model's ids for them (label2id). The dataset must be loaded.
 */
#pragma once

#include "data/dataset.h"

/* Returns each label once: sorted by value if all are whole numbers, and otherwise by their bytes. */
StringList dataset_labels(Pool *pool, const Dataset *dataset);

/* Gives each label the id of the first of the model's `known` labels with that name. If `takes_ids`, a whole number
 * that is no name is an id itself. Returns a label that gets no id, or NULL. */
const char *dataset_assign_label_ids(Dataset *dataset, StringList known, bool takes_ids);
