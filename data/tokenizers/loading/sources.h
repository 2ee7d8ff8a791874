/* The files that define a tokenizer, held in memory, and the config that tokenizer_config.json and the files beside it
 * give.
 */
#pragma once

#include "data/tokenizers/loading/reader.h"
#include "data/tokenizers/tokenizer.h"

#define TOKENIZER_JSON_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define SPECIAL_TOKENS_MAP_FILE "special_tokens_map.json"
#define ADDED_TOKENS_FILE "added_tokens.json"
#define VOCAB_JSON_FILE "vocab.json"
#define MERGES_TXT_FILE "merges.txt"
#define LEGACY_TEMPLATE_FILE "chat_template.json"
#define TEMPLATE_DEFAULT "default"

/* The class with which transformers takes a tokenizer.json as it is. */
#define PLAIN_CLASS "PreTrainedTokenizerFast"

typedef struct {
    TokenizerFiles files; /* the first is tokenizer.json or a SentencePiece model */
    const char *path;     /* the first file's path */
    const char *folder;   /* where the others are, for messages */

    /* Each may be NULL. */
    const char *config_model_type, *config_class; /* model_type and tokenizer_class in the folder's config.json */
    const char *model_type;                       /* of the model that the tokenizer is for */
} TokenizerSources;

/* What transformers reads from the files beside the main one. */
typedef struct {
    json_t *json;                 /* tokenizer_config.json, with what special_tokens_map.json adds to it */
    json_t *added_tokens_decoder; /* sorted by id; their flags win over those in tokenizer.json */
    json_t *extra_tokens;         /* tokens to add only if they are not added tokens already */
    json_t *special_tokens;
    json_t *templates; /* by name */
} TokenizerConfig;

/* Reads a tokenizer's files. `name` is a folder, or a file in one. */
MUST_CHECK bool sources_read(Pool *pool, const char *name, TokenizerSources *sources, Error *error);

/* Returns the files of the byte tokenizer. */
TokenizerSources sources_of_bytes(Pool *pool);

/* Returns NULL if there is no such file. */
TokenizerFile *sources_find(const TokenizerSources *sources, const char *name);

/* These change the files in memory. `sources_put` adds one or replaces it. */
void sources_put(Pool *pool, TokenizerSources *sources, const char *name, Text text);
void sources_remove(TokenizerSources *sources, const char *name);

/* Sets a key of tokenizer_config.json, or removes it if `value` is NULL. Steals the reference to `value`. An invalid
 * file is left for its reader to report. */
void sources_set_config_key(Pool *pool, TokenizerSources *sources, const char *key, json_t *value);

/* Returns the same files, in a list that can be changed separately. */
TokenizerSources sources_copy(Pool *pool, const TokenizerSources *sources);

/* Parses one of the JSON files, and names it in the reader's later errors. Returns an empty object if there is no such
 * file. */
json_t *sources_parse(TokenizerReader *reader, const TokenizerSources *sources, const char *name);

TokenizerConfig tokenizer_config_read(TokenizerReader *reader, const TokenizerSources *sources);

/* Replaces vocab.json and merges.txt by an equivalent tokenizer.json. */
MUST_CHECK bool vocab_merges_convert(Pool *pool, TokenizerSources *sources, Error *error);

/* Returns an object of chat templates by name. */
json_t *chat_templates_read(TokenizerReader *reader, const TokenizerSources *sources);

/* Leaves the files with this template and no other. */
void chat_templates_replace(Pool *pool, TokenizerSources *sources, const char *source);

/* Moves the templates of the folder additional_chat_templates into tokenizer_config.json, so that a tokenizer's files
 * lie side by side, and drops a chat_template.json that is not in use. */
MUST_CHECK bool chat_templates_gather(Pool *pool, TokenizerSources *sources, Error *error);
