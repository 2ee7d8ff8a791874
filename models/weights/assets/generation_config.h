/* A model's settings for generation, as the object that generation_config.json holds. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "models/weights/sources/source.h"

#define GENERATION_CONFIG_FILE "generation_config.json"
#define EOS_TOKEN_KEY "eos_token_id"

/* Replaces `*generation` by the source's file, or where there is none, adds what its config says of generation. */
MUST_CHECK bool generation_config_load(Pool *pool, const ModelSource *source, json_t **generation, Error *error);

/* A config's value, or else that of its text model; or NULL. */
const Node *hf_config_get(const Node *config, const char *key);

/* The ids at a node that has one or a list. */
MUST_CHECK bool token_ids_read(Pool *pool, const Node *node, Tokens *ids, Error *error);

bool generation_config_has_eos(const json_t *generation, int32_t id);
void generation_config_add_eos(json_t *generation, int32_t id);

/* Adds the tokens that end the assistant's turns in the tokenizer's template. */
void generation_config_add_chat_eos(Pool *pool, json_t *generation, const Tokenizer *tokenizer);

/* Adds a model's settings to those of another tokenizer, without the ids that mean something else to it. `own` is the
 * model's tokenizer, or NULL if it has none. */
void generation_config_inherit(json_t *generation, const Tokenizer *tokenizer, json_t *inherited, const Tokenizer *own);
