/* The image processor's files, preprocessor_config.json and processor_config.json, which tell transformers how to
 * prepare a model's images. */
#pragma once

#include "models/weights/assets/model_assets.h"

/* For a vision model, sets `assets->vision` to the model's, with the image processor of the first source that has one.
 * Either source may be NULL. */
MUST_CHECK bool processor_config_load(Pool *pool, Log *log, const Model *model, const ModelSource *first,
                                      const ModelSource *second, ModelAssets *assets, Error *error);

/* Appends the processor's files to `files`, if the assets have a processor. */
void processor_config_add_files(Pool *pool, const ModelAssets *assets, CheckpointAssets *files);
