/* The byte tokenizer: ids 0 to 255 are bytes, and 256 ends a document. */
#pragma once

#include "core/file.h"

#define TOKENIZER_BYTES "bytes"

typedef struct {
    const char *name;
    int64_t vocabulary;
    int32_t end_token;
} Tokenizer;

typedef struct {
    int32_t *ids;
    int64_t count;
} Tokens;

MUST_CHECK bool tokenizer_open(const char *name, Tokenizer *tokenizer, Error *error);

/* Adds no special token. */
Tokens tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text);

/* Ids that stand for no text give none. The result need not be valid UTF-8. */
Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens);
