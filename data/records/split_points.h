/* Where a long text can be cut without changing its ids. What follows a seam is encoded after a little of the text
 * before it, whose ids are then dropped, so that no tokenizer takes the seam for the start of a text. */
#pragma once

#include "data/tokenizers/tokenizer.h"

enum {
    SPLIT_POINT_CONTEXT = 512,    /* bytes on each side by which a seam is tested */
    SPLIT_POINT_REACH = 64 * KIB, /* how far one search looks */
};

typedef struct {
    int64_t offset;
    int64_t context_bytes, context_tokens;
} SplitPoint;

/* Searches from `first`, which has at least SPLIT_POINT_CONTEXT bytes of `text` before it. The text must start where a
 * document or a seam's context does. */
MUST_CHECK bool split_point_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *seam);

/* How many ids two lists share at their start. */
int64_t tokens_common_prefix(Tokens a, Tokens b);
