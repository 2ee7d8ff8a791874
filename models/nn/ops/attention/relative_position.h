/* T5's relative positions (Raffel and others): near distances have a bucket each, and further ones share buckets that
 * widen geometrically up to `max_distance`. */
#pragma once

#include "core/memory/pool.h"

typedef struct {
    int64_t bucket_count; /* at least 4 */
    int64_t max_distance; /* more than half of `bucket_count` */
    bool causal;          /* otherwise the keys after a query have half of the buckets */
} RelativePositionConfig;

/* Returns the bucket of each distance from a query to a key, from -max_distance to max_distance. */
const int32_t *relative_position_buckets(Pool *pool, RelativePositionConfig config);
