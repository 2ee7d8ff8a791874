/* A growable array of bytes, or of items of any one type. A zeroed Buffer is empty. Its owner frees `bytes`, or calls
 * buffer_finish. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "core/text.h"

typedef struct {
    char *bytes;
    int64_t size, capacity;
} Buffer;

/* Adds `size` uninitialised bytes at the end, and returns their address. The buffer may move. */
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

/* Returns the contents, NUL-terminated, and hands their memory to the pool. The buffer is then empty. */
static inline Text buffer_finish(Pool *pool, Buffer *buffer)
{
    Text text = {realloc(buffer->bytes, (size_t)buffer->size + 1), buffer->size};
    ASSERT(text.bytes);
    text.bytes[text.size] = '\0';
    pool_defer(pool, free, text.bytes);
    *buffer = (Buffer){0};
    return text;
}
