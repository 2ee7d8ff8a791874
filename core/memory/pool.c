/* A pool is a linked list of blocks from calloc, newest first. */
#include "core/memory/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct PoolBlock {
    struct PoolBlock *older;
    void (*release)(void *object);
    void *object;
    max_align_t payload[];
} PoolBlock;

void *pool_alloc(Pool *pool, int64_t count, size_t size)
{
    size_t bytes = 0;
    ASSERT(count >= 0 && !__builtin_mul_overflow((size_t)count, size, &bytes));
    PoolBlock *block = calloc(1, sizeof(PoolBlock) + bytes);
    if (!block) {
        fprintf(stderr, "minx: out of host memory while allocating %zu bytes\n", bytes);
        abort();
    }
    block->older = pool->newest;
    pool->newest = block;
    return block->payload;
}

void *pool_grow(Pool *pool, void *items, int64_t count, size_t size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    bool full = (count & (count - 1)) == 0;
    if (items && !full)
        return items;
    void *larger = pool_alloc(pool, max_i64(1, 2 * count), size);
    if (items)
        memcpy(larger, items, (size_t)count * size);
    return larger;
}

char *pool_strndup(Pool *pool, const char *text, size_t length)
{
    return memcpy(POOL_NEW(pool, char, (int64_t)length + 1), text, length);
}

char *pool_format(Pool *pool, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *text = POOL_NEW(pool, char, length + 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void pool_defer(Pool *pool, void (*release)(void *object), void *object)
{
    pool_alloc(pool, 0, 0);
    pool->newest->release = release;
    pool->newest->object = object;
}

void pool_rewind(Pool *pool, Pool earlier)
{
    while (pool->newest != earlier.newest) {
        PoolBlock *block = pool->newest;
        pool->newest = block->older;
        if (block->release)
            block->release(block->object);
        free(block);
    }
}

void pool_free(Pool *pool)
{
    pool_rewind(pool, (Pool){0});
}
