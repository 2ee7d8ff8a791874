/* Maps byte offsets of a text to token offsets. Our tokenizers give no offset mapping, so the text up to a byte is
 * encoded again, from a recent anchor at which that changes no id. The work for all offsets is near linear in the text.
 */
#pragma once

#include "data/records/split_points.h"

/* The caller sets the first three members, and leaves the rest zero. */
typedef struct {
    const Tokenizer *tokenizer;
    Text text;
    Tokens tokens;
    SplitPoint anchor;
    int64_t anchor_token;
    int64_t encoded_bytes; /* since the anchor last moved */
} TokenCursor;

/* Three counts of tokens, which differ only where the byte lies within a token or changes those before it. */
typedef struct {
    int64_t common_prefix; /* the tokens that the text before the byte also has by itself */
    int64_t ended;         /* the tokens that end by the byte */
    int64_t begun;         /* the tokens that begin before the byte */
} TokenOffset;

/* Returns the token offset of `byte`. It is quickest if the bytes come in order. */
TokenOffset token_cursor_seek(TokenCursor *cursor, int64_t byte);
