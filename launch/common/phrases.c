/* Wording that the reports of several programs share. */
#include "launch/common/phrases.h"

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

const char *layout_text(Pool *pool, const ParallelConfig *parallel)
{
    MeshShape mesh = parallel->mesh;
    const char *text = pool_format(pool, "data %lld x tensor %lld x pipeline %lld", (long long)mesh.data,
                                   (long long)mesh.tensor, (long long)mesh.pipeline);
    if (mesh.context > 1)
        text = pool_format(pool, "%s x context %lld", text, (long long)mesh.context);
    if (mesh.replicate > 1)
        text = pool_format(pool, "%s, replicate %lld", text, (long long)mesh.replicate);
    if (mesh.expert > 1)
        text = pool_format(pool, "%s, expert %lld", text, (long long)mesh.expert);
    if (mesh.sequence == TOGGLE_ON)
        text = pool_format(pool, "%s, sequence true", text);
    if (mesh.virtual_stages > 1)
        text = pool_format(pool, "%s, interleave %lld", text, (long long)mesh.virtual_stages);
    if (mesh.split == LAYER_SPLIT_BALANCED)
        text = pool_format(pool, "%s, split balanced", text);
    return pool_format(pool, "%s, micro_batch %lld, shard %s, recompute %s", text,
                       (long long)parallel->micro_batch_size, shard_names[parallel->shard],
                       activation_checkpoint_names[parallel->activation_checkpointing]);
}

const char *batch_text(Pool *pool, const Vision *vision, const CurriculumStage *stage)
{
    long long size = stage->batch_size;
    if (stage->objective.kind == OBJECTIVE_DPO)
        return pool_format(pool, "%lld pair%s of up to %lld tokens", size, plural(size),
                           (long long)stage->sequence_length);
    if (stage->objective.kind == OBJECTIVE_GRPO)
        return pool_format(pool, "%lld prompt%s x %lld samples of up to %lld tokens", size, plural(size),
                           (long long)stage->objective.group_size, (long long)stage->objective.max_tokens);
    return vision_is_classifier(vision)
               ? pool_format(pool, "%lld image%s", size, plural(size))
               : pool_format(pool, "%lld x %lld tokens", size, (long long)stage->sequence_length);
}
