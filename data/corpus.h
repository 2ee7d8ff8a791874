/* Text files as one stream of tokens in memory. Each file is a document, between the tokenizer's first token, if it has
 * one, and its end token. */
#pragma once

#include "core/sha256.h"
#include "data/tokenizer.h"

typedef struct {
    const int32_t *tokens;
    int64_t count;
} Corpus;

/* The tokens are taken from `*room`, in bytes; files that need more are refused. Empty files add nothing. */
MUST_CHECK bool corpus_read(Pool *pool, Names files, const Tokenizer *tokenizer, int64_t *room, Corpus *corpus,
                            Error *error);

/* Of the tokens, so neither the files' names nor their encodings enter it. */
Digest corpus_digest(Corpus corpus);
