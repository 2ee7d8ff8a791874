#include "launch/common/wording.h"

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

const char *layout_text(Pool *pool, const Parallel *parallel)
{
    MeshShape ranks = parallel->ranks;
    return pool_format(pool, "data %lld x tensor %lld x pipeline %lld%s%s%s, micro_batch %lld, shard %s, recompute %s",
                       (long long)ranks.data, (long long)ranks.tensor, (long long)ranks.pipeline,
                       ranks.context > 1 ? pool_format(pool, " x context %lld", (long long)ranks.context) : "",
                       ranks.laps > 1 ? pool_format(pool, ", interleave %lld", (long long)ranks.laps) : "",
                       ranks.split == SPLIT_BALANCED ? ", split balanced" : "", (long long)parallel->micro_batch,
                       shard_names[parallel->shard], recompute_names[parallel->recompute]);
}

const char *batch_text(Pool *pool, const Vision *vision, const Stage *stage)
{
    long long size = stage->batch_size;
    return vision_classifies(vision) ? pool_format(pool, "%lld image%s", size, plural(size))
                                     : pool_format(pool, "%lld x %lld tokens", size, (long long)stage->sequence_length);
}
