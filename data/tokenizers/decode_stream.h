/* Spells a reply a token at a time. The pieces of one that is a text of its own join to what transformers decodes: it
 * loses the space that encoding puts before a text, and if the tokenizer asks for that, those before punctuation. */
#pragma once

#include "data/tokenizers/tokenizer.h"

enum { CLEAN_UP_RULES = 10 };

/* Set the first two members. */
typedef struct {
    const Tokenizer *tokenizer;
    bool starts_text; /* otherwise it continues a text, and each token is spelt as it is */
    bool has_output;
    int matched[CLEAN_UP_RULES]; /* the bytes of each rule's pattern that have come */
} DecodeStream;

/* What the token adds to the text, less any bytes whose fate the next ones decide. */
Text decode_stream_step(Pool *pool, DecodeStream *decode_stream, int32_t id);

/* The bytes that were still held back. */
Text decode_stream_finish(Pool *pool, DecodeStream *decode_stream);
