/* A pool owns host memory and other resources, and frees them all together. A zeroed Pool is empty and ready. */
#pragma once

#include "core/base.h"

typedef struct {
    struct PoolBlock *newest;
} Pool;

/* Returns zeroed memory. Running out ends the process, so callers first check sizes that users control. */
__attribute__((returns_nonnull)) void *pool_alloc(Pool *pool, int64_t count, size_t size);

#define POOL_NEW(pool, Type, count) ((Type *)pool_alloc(pool, count, sizeof(Type)))

/* Returns the array with capacity for one more item. Only this function may have grown it. */
__attribute__((returns_nonnull)) void *pool_grow(Pool *pool, void *items, int64_t count, size_t size);

#define POOL_APPEND(pool, items, count, item) \
    ((items) = pool_grow(pool, items, count, sizeof(__typeof__(*(items)))), (items)[(count)++] = (item))

/* Returns a NUL-terminated copy of `length` bytes. */
char *pool_strndup(Pool *pool, const char *text, size_t length);

/* Like asprintf, into the pool. */
PRINTF_LIKE(2) char *pool_format(Pool *pool, const char *format, ...);

/* Has the pool call `release(object)` when it is freed. These calls run in reverse order, each while older memory is
 * still valid. */
void pool_defer(Pool *pool, void (*release)(void *object), void *object);

/* Frees what was allocated since `earlier` was copied from this pool. */
void pool_rewind(Pool *pool, Pool earlier);

void pool_free(Pool *pool);
