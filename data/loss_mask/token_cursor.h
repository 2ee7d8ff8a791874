/* Finds places of a text among its ids. Tokenizers give no offsets, so the text up to a place is encoded again, from a
 * recent point at which that changes no id. The work for all places is near linear in the text. */
#pragma once

#include "data/records/split_points.h"

/* Give the first three, and leave the rest zero. */
typedef struct {
    const Tokenizer *tokenizer;
    Text text;
    Tokens tokens;
    SplitPoint anchor;
    int64_t anchor_token;
    int64_t encoded_bytes; /* bytes encoded from that anchor */
} TokenCursor;

/* Numbers of tokens, which differ only where a place lies within a token or changes those before it. */
typedef struct {
    int64_t common_prefix; /* that the text before the place has by itself too */
    int64_t ended;         /* that end by the place */
    int64_t begun;         /* that begin before it */
} TokenOffset;

/* It is quickest if places come in order. */
TokenOffset token_cursor_seek(TokenCursor *cursor, int64_t byte);
