/* Each source serves one objective, and its records are read for that one. The recipe decides which if it can, and
 * otherwise the source's first records do. */
#pragma once

#include "data/dataset.h"

/* Takes the objective of the stages whose mixtures name the source, or else the curriculum's only one. */
MUST_CHECK bool source_objective_from_recipe(const Dataset *dataset, const Curriculum *curriculum, DataSource *source,
                                             bool *is_decided, Error *error);

/* Collective. Decides for a source whose files are listed, where the recipe has not. */
MUST_CHECK bool source_objective_from_records(Pool *pool, const CacheFolder *folder, const Tokenizer *tokenizer,
                                              const Curriculum *curriculum, DataSource *source, Error *error);

/* Sets what the source's rewards need of its records, and refuses the settings that its objective cannot obey. */
MUST_CHECK bool source_objective_apply(const Dataset *dataset, const Curriculum *curriculum, DataSource *source,
                                       Error *error);

/* Refuses a stage that has no source, once each source has its objective. */
MUST_CHECK bool stages_check_sources(const Dataset *dataset, const Curriculum *curriculum, Error *error);
