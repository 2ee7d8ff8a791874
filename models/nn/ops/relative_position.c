#include "models/nn/ops/relative_position.h"

#include "core/math/portable_math.h"

/* A distance often lies exactly between two buckets, so each step rounds as it does in transformers. */
static int64_t bucket_of(int64_t distance, int64_t count, int64_t reach)
{
    int64_t exact = count / 2;
    if (distance < exact)
        return distance;
    float span = (float)portable_log((double)reach / (double)exact);
    float share = (float)portable_log((double)((float)distance / (float)exact)) / span;
    return min_i64(count - 1, exact + (int64_t)(share * (float)(count - exact)));
}

const int32_t *relative_position_buckets(Pool *pool, RelativePositionConfig buckets)
{
    int64_t count = buckets.causal ? buckets.bucket_count : buckets.bucket_count / 2;
    int32_t *map = POOL_NEW(pool, int32_t, 2 * buckets.max_distance + 1);
    for (int64_t distance = 1; distance <= buckets.max_distance; distance++) {
        int64_t bucket = bucket_of(distance, count, buckets.max_distance);
        map[buckets.max_distance - distance] = (int32_t)bucket;
        map[buckets.max_distance + distance] = buckets.causal ? 0 : (int32_t)(count + bucket);
    }
    return map;
}
