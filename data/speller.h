/* Spells a reply a token at a time. The pieces of one that is a text of its own join to what transformers decodes: it
 * loses the space that encoding puts before a text, and if the tokenizer asks for that, those before punctuation. */
#pragma once

#include "data/tokenizer.h"

enum { SPELLER_RULES = 10 };

/* Set the first two members. */
typedef struct {
    const Tokenizer *tokenizer;
    bool stands_alone; /* otherwise it continues a text, and each token is spelt as it is */
    bool opened;
    int held[SPELLER_RULES]; /* the bytes of each rule's pattern that have come */
} Speller;

/* What the token adds to the text, less any bytes whose fate the next ones decide. */
Text speller_add(Pool *pool, Speller *speller, int32_t id);

/* The bytes that were still held back. */
Text speller_finish(Pool *pool, Speller *speller);
