#include "data/tokenizer.h"

#include <string.h>

enum { BYTE_VALUES = 256 };

bool tokenizer_open(const char *name, Tokenizer *tokenizer, Error *error)
{
    *tokenizer = (Tokenizer){.name = TOKENIZER_BYTES, .vocabulary = BYTE_VALUES + 1, .end_token = BYTE_VALUES};
    return strcmp(name, TOKENIZER_BYTES) == 0 ||
           FAIL_INPUT(error, "there is no tokenizer '%s'; use " TOKENIZER_BYTES, name);
}

Tokens tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text)
{
    Tokens tokens = {POOL_NEW(pool, int32_t, text.size), text.size};
    for (int64_t i = 0; i < text.size; i++)
        tokens.ids[i] = (unsigned char)text.bytes[i];
    return tokens;
}

Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens)
{
    Text text = {POOL_NEW(pool, char, tokens.count + 1), 0};
    for (int64_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < BYTE_VALUES)
            text.bytes[text.size++] = (char)tokens.ids[i];
    return text;
}
