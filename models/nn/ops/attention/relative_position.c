#include "models/nn/ops/attention/relative_position.h"

#include "core/math/portable_math.h"

/* A distance often lies exactly between two buckets, so each step rounds as it does in transformers. */
static int64_t bucket_of(int64_t distance, int64_t count, int64_t max_distance)
{
    int64_t exact = count / 2;
    if (distance < exact)
        return distance;
    float span = (float)portable_log((double)max_distance / (double)exact);
    float fraction = (float)portable_log((double)((float)distance / (float)exact)) / span;
    return min_i64(count - 1, exact + (int64_t)(fraction * (float)(count - exact)));
}

const int32_t *relative_position_buckets(Pool *pool, RelativePositionConfig config)
{
    int64_t count = config.causal ? config.bucket_count : config.bucket_count / 2;
    int32_t *map = POOL_NEW(pool, int32_t, 2 * config.max_distance + 1);
    for (int64_t distance = 1; distance <= config.max_distance; distance++) {
        int64_t bucket = bucket_of(distance, count, config.max_distance);
        map[config.max_distance - distance] = (int32_t)bucket;
        map[config.max_distance + distance] = config.causal ? 0 : (int32_t)(count + bucket);
    }
    return map;
}
