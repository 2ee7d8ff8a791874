/* A model's assets are what travels with its weights besides config.json: the tokenizer with its chat template, the
 * generation config with the EOS tokens, and the image processor. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "models/weights/sources/source.h"

typedef struct {
    bool has_tokenizer;
    Tokenizer tokenizer;
    json_t *generation_config; /* as in generation_config.json; its EOS tokens include the tokenizer's */
    const Vision *vision;      /* NULL until processor_config_load sets it, and for a model that reads no images */
} ModelAssets;

/* Loads the assets in a model's folder. A tokenizer that cannot be used is an error only with `needs_tokenizer`. */
MUST_CHECK bool model_assets_open(Pool *pool, const ModelSource *source, bool needs_tokenizer, ModelAssets *assets,
                                  Error *error);

/* Loads the assets of a tokenizer alone. `name` is "bytes", a path relative to `base`, or a hub name. `*pinned` becomes
 * a name that opens the same tokenizer from any folder. */
MUST_CHECK bool model_assets_from_tokenizer(Pool *pool, Log *log, const char *base, const char *name,
                                            ModelAssets *assets, const char **pinned, Error *error);

typedef struct {
    const char *base, *name;
    const char *model_type; /* the type of the model that will use the tokenizer, or NULL */
} TokenizerSpec;

/* Does the same for a tokenizer whose default class depends on the model's type. */
MUST_CHECK bool model_assets_from_tokenizer_spec(Pool *pool, Log *log, TokenizerSpec spec, ModelAssets *assets,
                                                 const char **pinned, Error *error);

/* Returns a manifest's `tokenizer`: "bytes", the digest of any other tokenizer, or NULL if there is none. */
const char *model_assets_tokenizer_id(const ModelAssets *assets);

/* Appends a JSON file to `files`, formatted as transformers would save it. */
void checkpoint_assets_add_json(Pool *pool, CheckpointAssets *files, const char *name, const json_t *content);

/* Returns the files that save_pretrained would write for these assets. */
CheckpointAssets model_assets_hf_files(Pool *pool, const ModelAssets *assets);

/* Returns the files for a checkpoint. They are the same, but the byte tokenizer saves only what differs from its
 * defaults. */
CheckpointAssets model_assets_checkpoint_files(Pool *pool, const ModelAssets *assets);
