/* The files that tell transformers how a model wants its images. They travel with its tokenizer's. */
#pragma once

#include "models/weights/assets/model_assets.h"

/* For a model that reads images, sets the companions' `vision`: the model's, with the processor of the first source
 * that has one. Either may be NULL. */
MUST_CHECK bool processor_config_load(Pool *pool, Log *log, const Model *model, const ModelSource *first,
                                      const ModelSource *second, ModelAssets *companions, Error *error);

/* Appends them, if there are any. */
void processor_config_add_files(Pool *pool, const ModelAssets *companions, CheckpointAssets *files);
