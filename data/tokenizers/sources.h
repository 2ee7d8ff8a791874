/* The files that define a tokenizer, in memory, and the settings that those beside the main one hold. */
#pragma once

#include "data/tokenizer.h"
#include "data/tokenizers/reader.h"

#define FILE_TOKENIZER "tokenizer.json"
#define FILE_CONFIG "tokenizer_config.json"
#define FILE_TEMPLATE "chat_template.jinja"

typedef struct {
    TokenizerFiles files; /* the first is tokenizer.json or a SentencePiece model */
    const char *path;     /* of the first */
    const char *folder;   /* where the others are, for messages */
} Sources;

typedef struct {
    json_t *config; /* tokenizer_config.json, with what special_tokens_map.json adds to it */
    json_t *listed; /* added tokens, in the order of their ids, whose flags win over those in tokenizer.json */
    json_t *named;  /* tokens to add only if they are not yet */
    json_t *special_tokens;
    const char *chat_template;
} Settings;

/* `name` is a folder, or a file in one. */
MUST_CHECK bool sources_read(Pool *pool, const char *name, Sources *sources, Error *error);

/* The files of the byte tokenizer. */
Sources sources_of_bytes(Pool *pool);

/* NULL if there is no such file. */
TokenizerFile *sources_find(const Sources *sources, const char *name);

/* An empty object if there is no such file. The reader then names it in messages. */
json_t *sources_parse(Reader *reader, const Sources *sources, const char *name);

Settings settings_read(Reader *reader, const Sources *sources);

/* The files, with a class and an end token (or NULL) named where they were not. transformers would otherwise take both
 * from the family of whatever model the files come to lie beside. */
TokenizerFiles sources_complete(Pool *pool, const Sources *sources, const Settings *settings, json_t *end_token);
