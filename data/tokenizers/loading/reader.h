/* Reads the members of a tokenizer's JSON files. The first fault is kept and later reads give harmless values, so a
 * caller checks `failed` only before it relies on them. */
#pragma once

#include "core/buffer.h"
#include "core/config/json.h"

enum {
    TOKENIZER_MAX_BYTES = 256 * MIB,
    TOKENIZER_MAX_IDS = 1 << 22,
    TOKEN_MAX_BYTES = 16 * KIB,
};

typedef struct {
    Pool *pool;
    Error *error;
    const char *path;    /* of the file */
    const char *section; /* the key at the top of it that is being read, or NULL */
    bool failed;
} TokenizerReader;

/* Bad input, as "path: section: message". Returns false. */
PRINTF_LIKE(2) bool reader_fail(TokenizerReader *reader, const char *format, ...);

/* A new reference to the object that the file holds, or NULL. Takes jansson's flags. */
json_t *reader_parse(TokenizerReader *reader, Text text, size_t flags);

bool reader_bool(TokenizerReader *reader, const json_t *object, const char *key, bool fallback);

/* The text belongs to `object`. Without a fallback the member is required. */
Text reader_text(TokenizerReader *reader, const json_t *object, const char *key, const char *fallback);

/* The index of the member's text in `choices`, which end with NULL. */
int reader_choice(TokenizerReader *reader, const json_t *object, const char *key, const char *const *choices,
                  const char *fallback);

/* A required member that is an array. */
json_t *reader_list(TokenizerReader *reader, const json_t *object, const char *key);

/* The id that `value` is; 0 after a fault. `owner` names it in the message. */
int32_t reader_id(TokenizerReader *reader, const json_t *value, const char *owner);

/* Whether `text` is short enough for a token. */
bool reader_check_token(TokenizerReader *reader, Text text);
