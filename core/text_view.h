/* Text is a string view: a pointer and a size. It owns nothing, and may hold any bytes. core/text.h has the functions
 * that know of UTF-8. */
#pragma once

#include <string.h>

#include "core/memory/pool.h"

#define WHITESPACE " \t\r\n"

/* Text that is read from a file or copied into a pool is followed by a NUL, which `size` does not count. */
typedef struct {
    char *bytes;
    int64_t size;
} Text;

/* Returns a view of a C string. It may be written through only if the string may. */
static inline Text text_of(const char *string)
{
    return (Text){(char *)string, (int64_t)strlen(string)};
}

/* Returns the bytes [first, end). */
static inline Text text_slice(Text text, int64_t first, int64_t end)
{
    return (Text){text.bytes + first, end - first};
}

/* Returns the bytes from `first` to the end. */
static inline Text text_from(Text text, int64_t first)
{
    return text_slice(text, first, text.size);
}

static inline bool text_equal(Text a, Text b)
{
    return a.size == b.size && (!a.size || memcmp(a.bytes, b.bytes, (size_t)a.size) == 0);
}

/* Returns a NUL-terminated copy. */
static inline Text text_copy(Pool *pool, Text text)
{
    return (Text){pool_strndup(pool, text.size ? text.bytes : "", (size_t)text.size), text.size};
}

bool text_starts_with(Text text, const char *prefix);

int64_t text_common_prefix_size(Text a, Text b);

/* Returns whether every byte of the text occurs in `set`. */
bool text_has_only(Text text, const char *set);

/* Drops the ASCII white space at both ends. */
Text text_trim(Text text);
