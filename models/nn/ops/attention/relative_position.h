/* T5's relative positions (Raffel and others): near distances have a bucket each, and further ones share buckets that
 * widen geometrically up to a reach. */
#pragma once

#include "core/memory/pool.h"

typedef struct {
    int64_t bucket_count; /* at least 4 */
    int64_t max_distance; /* more than half of `count` */
    bool causal;          /* otherwise the keys after a query have half of the buckets */
} RelativePositionConfig;

/* The bucket of each distance from a query to a key, from -reach to reach. */
const int32_t *relative_position_buckets(Pool *pool, RelativePositionConfig config);
