/* Finds places of a text among its ids. Tokenizers give no offsets, so the text up to a place is encoded again, from a
 * recent point at which that changes no id. The work for all places is near linear in the text. */
#pragma once

#include "data/records/seams.h"

/* Give the first three, and leave the rest zero. */
typedef struct {
    const Tokenizer *tokenizer;
    Text text;
    Tokens tokens;
    Seam anchor;
    int64_t anchor_token;
    int64_t spent; /* bytes encoded from that anchor */
} TokenCursor;

/* Numbers of tokens, which differ only where a place lies within a token or changes those before it. */
typedef struct {
    int64_t agreed; /* that the text before the place has by itself too */
    int64_t ended;  /* that end by the place */
    int64_t begun;  /* that begin before it */
} TokenPlace;

/* It is quickest if places come in order. */
TokenPlace token_cursor_seek(TokenCursor *cursor, int64_t byte);
