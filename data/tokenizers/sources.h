/* The files that define a tokenizer, in memory, and the settings that those beside the main one hold. */
#pragma once

#include "data/tokenizer.h"
#include "data/tokenizers/reader.h"

#define FILE_TOKENIZER "tokenizer.json"
#define FILE_CONFIG "tokenizer_config.json"
#define FILE_VOCABULARY "vocab.json"
#define FILE_MERGES "merges.txt"
#define FILE_OLD_TEMPLATE "chat_template.json"
#define TEMPLATE_DEFAULT "default"

/* The class with which transformers takes a tokenizer.json as it is. */
#define PLAIN_CLASS "PreTrainedTokenizerFast"

typedef struct {
    TokenizerFiles files; /* the first is tokenizer.json or a SentencePiece model */
    const char *path;     /* of the first */
    const char *folder;   /* where the others are, for messages */

    /* Each may be NULL. */
    const char *type_beside, *class_beside; /* model_type and tokenizer_class in the folder's config.json */
    const char *model_type;                 /* of the model that the tokenizer is for */
} Sources;

typedef struct {
    json_t *config; /* tokenizer_config.json, with what special_tokens_map.json adds to it */
    json_t *listed; /* added tokens, in the order of their ids, whose flags win over those in tokenizer.json */
    json_t *named;  /* tokens to add only if they are not yet */
    json_t *special_tokens;
    json_t *templates; /* by name */
} Settings;

/* `name` is a folder, or a file in one. */
MUST_CHECK bool sources_read(Pool *pool, const char *name, Sources *sources, Error *error);

/* The files of the byte tokenizer. */
Sources sources_of_bytes(Pool *pool);

/* NULL if there is no such file. */
TokenizerFile *sources_find(const Sources *sources, const char *name);

/* These change the files in memory. `sources_put` adds one or replaces it. */
void sources_put(Pool *pool, Sources *sources, const char *name, Text text);
void sources_remove(Sources *sources, const char *name);

/* Sets a key of tokenizer_config.json, or with NULL removes it. Takes the reference to `value`. A file that is not
 * valid is left for its reader to report. */
void sources_set_setting(Pool *pool, Sources *sources, const char *key, json_t *value);

/* The same files, in a list of their own. */
Sources sources_copy(Pool *pool, const Sources *sources);

/* An empty object if there is no such file. The reader then names it in messages. */
json_t *sources_parse(Reader *reader, const Sources *sources, const char *name);

Settings settings_read(Reader *reader, const Sources *sources);

/* Puts a tokenizer.json in the place of vocab.json and merges.txt. */
MUST_CHECK bool merges_adopt(Pool *pool, Sources *sources, Error *error);

/* Chat templates by name. */
json_t *templates_read(Reader *reader, const Sources *sources);

/* Leaves the files with this template and no other. */
void templates_replace(Pool *pool, Sources *sources, const char *source);

/* Moves the templates of the folder additional_chat_templates into tokenizer_config.json, so that a tokenizer's files
 * lie side by side, and drops a chat_template.json that is not in use. */
MUST_CHECK bool templates_gather(Pool *pool, Sources *sources, Error *error);
