#include "launch/common/phrases.h"

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

const char *layout_text(Pool *pool, const ParallelConfig *parallel)
{
    MeshShape ranks = parallel->mesh;
    return pool_format(
        pool, "data %lld x tensor %lld x pipeline %lld%s%s%s, micro_batch %lld, shard %s, recompute %s",
        (long long)ranks.data, (long long)ranks.tensor, (long long)ranks.pipeline,
        ranks.context > 1 ? pool_format(pool, " x context %lld", (long long)ranks.context) : "",
        ranks.virtual_stages > 1 ? pool_format(pool, ", interleave %lld", (long long)ranks.virtual_stages) : "",
        ranks.split == LAYER_SPLIT_BALANCED ? ", split balanced" : "", (long long)parallel->micro_batch_size,
        shard_names[parallel->shard], activation_checkpoint_names[parallel->activation_checkpointing]);
}

const char *batch_text(Pool *pool, const Vision *vision, const CurriculumStage *stage)
{
    long long size = stage->batch_size;
    return vision_is_classifier(vision)
               ? pool_format(pool, "%lld image%s", size, plural(size))
               : pool_format(pool, "%lld x %lld tokens", size, (long long)stage->sequence_length);
}
