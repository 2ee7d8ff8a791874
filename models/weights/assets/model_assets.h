/* What travels with a model's weights besides its config: the tokenizer, with its chat template, the settings for
 * generation, with the end tokens, and the image processor. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "models/weights/sources/source.h"

typedef struct {
    bool has_tokenizer;
    Tokenizer tokenizer;
    json_t *generation_config; /* as in generation_config.json. Its end tokens include the tokenizer's */
    const Vision *vision;      /* NULL unless processors.h has set it */
} ModelAssets;

/* The model's own. A tokenizer that cannot be used is an error only if one is `wanted`. */
MUST_CHECK bool model_assets_open(Pool *pool, const ModelSource *source, bool wanted, ModelAssets *companions,
                                  Error *error);

/* Those of a tokenizer alone: "bytes", a path relative to `base`, or a hub name. `*pinned` opens it from any folder. */
MUST_CHECK bool model_assets_from_tokenizer(Pool *pool, Log *log, const char *base, const char *name,
                                            ModelAssets *companions, const char **pinned, Error *error);

typedef struct {
    const char *base, *name;
    const char *model_type; /* of the model that it is for, or NULL */
} TokenizerSpec;

MUST_CHECK bool model_assets_from_tokenizer_spec(Pool *pool, Log *log, TokenizerSpec wanted, ModelAssets *companions,
                                                 const char **pinned, Error *error);

/* What a manifest's `tokenizer` is to say: "bytes", the digest of any other, or NULL for none. */
const char *model_assets_tokenizer_id(const ModelAssets *companions);

/* Appends a file of JSON, as transformers would lay it out. */
void checkpoint_assets_add_json(Pool *pool, CheckpointAssets *files, const char *name, const json_t *content);

/* The files for a folder in Hugging Face's layout, and those for a checkpoint, where the byte tokenizer needs only
 * those that differ from its defaults. */
CheckpointAssets model_assets_hf_files(Pool *pool, const ModelAssets *companions);
CheckpointAssets model_assets_checkpoint_files(Pool *pool, const ModelAssets *companions);
