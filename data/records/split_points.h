/* Split points: where a long text can be split for tokenizing without changing its ids. What follows one is encoded
 * after a little of the text before it, its context, whose ids are then dropped. So no tokenizer takes the split point
 * for the start of a text. */
#pragma once

#include "data/tokenizers/tokenizer.h"

enum {
    SPLIT_POINT_CONTEXT = 512,    /* the bytes on each side by which a split point is tested */
    SPLIT_POINT_REACH = 64 * KIB, /* how far one search looks */
};

typedef struct {
    int64_t offset;
    int64_t context_bytes, context_tokens;
} SplitPoint;

/* Searches from `first`, which has at least SPLIT_POINT_CONTEXT bytes of `text` before it. The text must start where a
 * document or a split point's context does. Returns false if there is none within reach. */
MUST_CHECK bool split_point_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *split);

/* How many ids two lists share at their start. */
int64_t tokens_common_prefix(Tokens a, Tokens b);
