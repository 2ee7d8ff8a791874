/* Host memory with one owner: everything taken from a pool is freed together. A zeroed Pool is empty and ready. */
#pragma once

#include "core/base.h"

typedef struct {
    struct PoolBlock *newest;
} Pool;

/* Zeroed memory. Running out ends the process, so callers check sizes that users control beforehand. */
__attribute__((returns_nonnull)) void *pool_alloc(Pool *pool, int64_t count, size_t size);

#define POOL_NEW(pool, Type, count) ((Type *)pool_alloc(pool, count, sizeof(Type)))

/* Makes room for one more item in an array that only this function has grown, and returns the array. */
__attribute__((returns_nonnull)) void *pool_grow(Pool *pool, void *items, int64_t count, size_t size);

#define POOL_APPEND(pool, items, count, item) \
    ((items) = pool_grow(pool, items, count, sizeof(__typeof__(*(items)))), (items)[(count)++] = (item))

/* A terminated copy of `length` bytes. */
char *pool_strndup(Pool *pool, const char *text, size_t length);

PRINTF_LIKE(2) char *pool_format(Pool *pool, const char *format, ...);

/* Hands the pool something else to release. Releases run in reverse order, each while older memory still stands. */
void pool_defer(Pool *pool, void (*release)(void *object), void *object);

/* Frees what was taken since `earlier` was copied from this pool. */
void pool_rewind(Pool *pool, Pool earlier);

void pool_free(Pool *pool);
