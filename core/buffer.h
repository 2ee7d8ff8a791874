/* Memory that grows at its end, and the characters of UTF-8. A zeroed Buffer is empty; its owner frees `bytes`. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "core/text.h"

typedef struct {
    char *bytes;
    int64_t size, capacity;
} Buffer;

/* Returns the new room, uninitialised. */
static inline void *buffer_extend(Buffer *buffer, int64_t size)
{
    buffer->size += size;
    if (!buffer->bytes || buffer->size > buffer->capacity) {
        buffer->capacity = buffer->size + buffer->size / 2 + 64;
        char *larger = realloc(buffer->bytes, (size_t)buffer->capacity);
        ASSERT(larger);
        buffer->bytes = larger;
    }
    return buffer->bytes + buffer->size - size;
}

#define BUFFER_PUSH(buffer, Type, ...) (*(Type *)buffer_extend(buffer, sizeof(Type)) = __VA_ARGS__)
#define BUFFER_COUNT(buffer, Type) ((buffer)->size / (int64_t)sizeof(Type))

static inline void buffer_append(Buffer *buffer, Text text)
{
    if (text.size)
        memcpy(buffer_extend(buffer, text.size), text.bytes, (size_t)text.size);
}

static inline Text buffer_text(const Buffer *buffer)
{
    return (Text){buffer->bytes, buffer->size};
}

/* Reads the character at `*at` and moves past it. Bytes that are not UTF-8 give nonsense, but stay in bounds. */
static inline int32_t utf8_next(Text text, int64_t *at)
{
    int32_t lead = (unsigned char)text.bytes[(*at)++];
    if (lead < 0x80)
        return lead;
    int more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    int32_t character = lead & (0x3f >> more);
    for (; more && *at < text.size; more--)
        character = character << 6 | (text.bytes[(*at)++] & 0x3f);
    return character;
}

/* Reads the character that ends at `*at` and moves to its start. */
static inline int32_t utf8_previous(Text text, int64_t *at)
{
    while (--*at > 0 && (text.bytes[*at] & 0xc0) == 0x80)
        continue;
    int64_t start = *at;
    return utf8_next(text, &start);
}
