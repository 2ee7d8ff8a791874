/* Reads typed members from a tokenizer's JSON files. The first error is kept and later reads return harmless values, so
 * a caller checks `failed` only before it relies on them. */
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
    const char *path;    /* the file that is being read */
    const char *section; /* the top-level key that is being read, or NULL */
    bool failed;
} TokenizerReader;

/* Sets an input error of the form "path: section: message", unless there is one already. Returns false. */
PRINTF_LIKE(2) bool reader_fail(TokenizerReader *reader, const char *format, ...);

/* Parses a JSON object, with jansson's flags. Returns a new reference, or NULL. */
json_t *reader_parse(TokenizerReader *reader, Text text, size_t flags);

bool reader_bool(TokenizerReader *reader, const json_t *object, const char *key, bool default_value);

/* Returns a string member, which belongs to `object`. Without a default the member is required. */
Text reader_text(TokenizerReader *reader, const json_t *object, const char *key, const char *default_value);

/* Returns the index of a string member in `choices`, which end with NULL. */
int reader_choice(TokenizerReader *reader, const json_t *object, const char *key, const char *const *choices,
                  const char *default_value);

/* Returns a required member that is an array. */
json_t *reader_list(TokenizerReader *reader, const json_t *object, const char *key);

/* Returns `value` as a token id, or 0 after an error. `owner` names it in the message. */
int32_t reader_id(TokenizerReader *reader, const json_t *value, const char *owner);

/* Fails if `text` is too long for a token. */
bool reader_check_token(TokenizerReader *reader, Text text);
