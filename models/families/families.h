/* From a Hugging Face config to a model. Each family is one file and one row of the table in families.c. */
#pragma once

#include "core/fields.h"
#include "models/nn/model.h"

MUST_CHECK bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error);

/* For families: reads a config into `settings`. Keys that no model computes with are kept as they are. Any other
 * unknown key is refused in a recipe, where it is a mistake, and dropped from a config.json, where it is common. */
MUST_CHECK bool family_read_config(Model *model, const Node *config, const Field *fields, void *settings, Error *error);

/* For families: records the settings once the defaults that depend on other keys are filled in. */
void family_record_config(Model *model, const Field *fields, const void *settings);

MUST_CHECK bool llama_build(Model *model, const Node *config, Error *error);
