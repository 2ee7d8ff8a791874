/* A model's generation config: the JSON object of transformers' generation_config.json, with its EOS tokens and its
 * defaults for sampling. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "models/weights/sources/source.h"

#define GENERATION_CONFIG_FILE "generation_config.json"
#define EOS_TOKEN_KEY "eos_token_id"

/* Replaces `*generation` by the source's generation_config.json. Without that file, it adds the generation keys that
 * config.json has. */
MUST_CHECK bool generation_config_load(Pool *pool, const ModelSource *source, json_t **generation, Error *error);

/* Returns a key of a config.json, or else the same key of its text_config, or NULL. */
const Node *hf_config_get(const Node *config, const char *key);

/* Reads a node that is one token id or a list of them. */
MUST_CHECK bool token_ids_read(Pool *pool, const Node *node, Tokens *ids, Error *error);

bool generation_config_has_eos(const json_t *generation, int32_t id);

/* Adds an EOS token, unless `id` is negative or is listed already. */
void generation_config_add_eos(json_t *generation, int32_t id);

/* Adds as EOS tokens those that end the assistant's turns in the tokenizer's chat template. */
void generation_config_add_chat_eos(Pool *pool, json_t *generation, const Tokenizer *tokenizer);

/* Copies a pretrained model's config, `inherited`, into one for another tokenizer. It leaves out token ids that mean
 * something else to that tokenizer. `own` is the pretrained model's tokenizer, or NULL if it has none. */
void generation_config_inherit(json_t *generation, const Tokenizer *tokenizer, json_t *inherited, const Tokenizer *own);
