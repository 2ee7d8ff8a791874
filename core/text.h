/* UTF-8 text: validating it, repairing it and making it safe for a terminal. utf8proc decides what is valid. Inside
 * MINX, text is UTF-8 with line feeds and no byte-order mark (BOM). */
#pragma once

#include "core/io/file.h"

/* Returns the size of the UTF-8 or UTF-16 byte-order mark that the bytes start with, or 0. */
int64_t text_bom_size(Text bytes);

/* Drops a leading UTF-8 byte-order mark. */
Text text_skip_bom(Text text);

/* Returns the number of bytes before the first invalid character. */
int64_t text_valid_utf8_size(Text bytes);

bool text_is_utf8(Text bytes);

/* Fails on invalid UTF-8 and on a NUL. It then adds the number of line feeds before that byte to `*line`. */
MUST_CHECK bool text_check_utf8(Text bytes, int64_t *line, Error *error);

/* Reads a text file in UTF-8, or in UTF-16 with a byte-order mark. Any other encoding would be a guess, and is refused.
 */
MUST_CHECK bool text_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error);

/* Returns a NUL-terminated copy in which each invalid character is one U+FFFD, like Python's errors="replace". */
Text text_repair_utf8(Pool *pool, Text bytes);

/* Returns the size without a last character that further bytes may still complete. A stream can repair that much now.
 */
int64_t text_complete_utf8_size(Text bytes);

/* Makes text safe for a terminal, in place, and returns its new size. '?' replaces each invalid character, each control
 * character that is not in `allowed`, and each character that breaks a line or overrides its direction. */
int64_t text_sanitize(Text text, const char *allowed);

/* Does the same for JSON that jansson wrote. It writes escapes in place of '?', so the value is unchanged. */
const char *text_sanitize_json(Pool *pool, Text json);

static inline bool utf8_is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Returns the code point at `*at` and moves past it. This is for the tokenizer's inner loops, on validated text.
 * Invalid bytes give nonsense, but reads stay in bounds. */
static inline int32_t utf8_next(Text text, int64_t *at)
{
    int32_t lead = (unsigned char)text.bytes[(*at)++];
    if (lead < 0x80)
        return lead;
    int continuations = 3;
    if (lead < 0xe0)
        continuations = 1;
    else if (lead < 0xf0)
        continuations = 2;
    int32_t character = lead & (0x3f >> continuations);
    for (int i = 0; i < continuations && *at < text.size; i++)
        character = character << 6 | (text.bytes[(*at)++] & 0x3f);
    return character;
}

/* Returns the code point that ends at `*at` and moves to its start. */
static inline int32_t utf8_previous(Text text, int64_t *at)
{
    (*at)--;
    while (*at > 0 && utf8_is_continuation(text.bytes[*at]))
        (*at)--;
    int64_t start = *at;
    return utf8_next(text, &start);
}
