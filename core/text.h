/* Text as people save it, turned into one form: UTF-8 with line feeds and no byte-order mark. */
#pragma once

#include <string.h>

#include "core/io/file.h"

#define WHITESPACE " \t\r\n"

/* A view of a string, which may be written through only if the string may. */
static inline Text text_of(const char *string)
{
    return (Text){(char *)string, (int64_t)strlen(string)};
}

static inline Text text_slice(Text text, int64_t first, int64_t end)
{
    return (Text){text.bytes + first, end - first};
}

static inline Text text_from(Text text, int64_t first)
{
    return text_slice(text, first, text.size);
}

static inline bool text_equal(Text a, Text b)
{
    return a.size == b.size && (!a.size || memcmp(a.bytes, b.bytes, (size_t)a.size) == 0);
}

static inline Text text_copy(Pool *pool, Text text)
{
    return (Text){pool_strndup(pool, text.size ? text.bytes : "", (size_t)text.size), text.size};
}

bool text_starts_with(Text text, const char *start);

/* How many bytes two texts share at their start. */
int64_t text_common_prefix_size(Text a, Text b);

/* Whether it has no byte but those of `set`. */
bool text_has_only(Text text, const char *set);

/* Without UTF-8's byte-order mark, if it starts with one. */
Text text_skip_bom(Text text);

/* iconv's name for the UTF-16 whose byte-order mark the bytes start with, or NULL. */
const char *text_utf16_name(Text bytes);

/* Turns CR LF and CR into LF, in place, and gives the new size. `*after_return` carries over from piece to piece. */
int64_t text_normalize_newlines(Text text, bool *after_return);

bool text_is_utf8(Text bytes);

/* Refuses a NUL too. On failure, it adds the line feeds before the fault to `*line`. */
MUST_CHECK bool text_check_utf8(Text bytes, int64_t *line, Error *error);

/* Reads UTF-8, or UTF-16 that starts with a byte-order mark. Any other encoding would be a guess, and is refused. */
MUST_CHECK bool text_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error);

/* Valid UTF-8 for any bytes: each broken character becomes one U+FFFD. */
Text text_repair_utf8(Pool *pool, Text bytes);

/* How many of `bytes` can be repaired now: all but a last character that further bytes may complete. */
int64_t text_complete_utf8_size(Text bytes);

/* Text that cannot steer a terminal, in place: '?' stands for each broken character, each control character that is
 * not in `kept`, and each that breaks a line or overrides its direction. Gives the new size. */
int64_t text_sanitize(Text text, const char *kept);

/* The same for JSON as jansson writes it, with escapes in place of '?', so that its value is unchanged. */
const char *text_sanitize_json(Pool *pool, Text json);

/* The candidate that `word` is probably a misspelling of, or NULL. */
const char *text_closest_match(const char *word, StringList candidates);

bool string_list_contains(StringList names, const char *name);

/* "a, b or c" */
const char *string_list_format(Pool *pool, StringList names);
