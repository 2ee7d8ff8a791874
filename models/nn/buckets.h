/* T5's relative positions (Raffel and others): near distances have a bucket each, and further ones share buckets that
 * widen geometrically up to a reach. */
#pragma once

#include "core/pool.h"

typedef struct {
    int64_t count; /* at least 4 */
    int64_t reach; /* more than half of `count` */
    bool causal;   /* otherwise the keys after a query have half of the buckets */
} Buckets;

/* The bucket of each distance from a query to a key, from -reach to reach. */
const int32_t *buckets_map(Pool *pool, Buckets buckets);
