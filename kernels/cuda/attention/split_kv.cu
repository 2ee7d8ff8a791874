/* Merges the partial softmaxes of split-KV decoding. */
#include "kernels/cuda/attention/split_kv.cuh"

/* A warp takes 32 elements of one head. */
static KERNEL(THREADS, 1) kv_splits_merge_kernel(BY_VALUE AttentionArgs args, BY_VALUE KvSplits splits, int head_rows)
{
    int heads = (int)args.q.columns / (int)args.head_dim;
    int across = (int)ceil_div(args.head_dim, WARP);
    int warp = (int)blockIdx.x * WARPS + warp_index();
    int head_row = warp / across;
    int column = warp % across * WARP + lane_index();
    if (head_row >= head_rows)
        return;
    Segment segment = segment_at(&args.metadata, splits.first_segment + head_row / heads);
    if (segment.rows != 1)
        return;
    int count = splits.count(args, segment);
    PartialAttention merged = {0.0f, -INFINITY, 0.0f};
    for (int split = lane_index(); split < count; split += WARP)
        merged.maximum = larger_of(merged.maximum, load_one(splits.partial_at(args, head_row, split)));
    merged.maximum = warp_reduce_max(merged.maximum);
    if (column >= args.head_dim)
        return;
    UNROLLED_BY_4
    for (int split = 0; split < count; split++) {
        const float *partial = splits.partial_at(args, head_row, split);
        float rescale = exponential<Bf16>(load_one(partial) - merged.maximum);
        merged.sum = fmaf(rescale, load_one(partial + 1), merged.sum);
        merged.weighted_sum = fmaf(rescale, load_one(partial + 2 + column), merged.weighted_sum);
    }
    attention_store<Bf16>(args, segment, head_row % heads, column, merged);
}

void kv_splits_merge(Backend *backend, const AttentionArgs &args, const KvSplits &splits, int64_t segments)
{
    int64_t head_rows = segments * args.q.columns / args.head_dim;
    if (splits.partials.data)
        LAUNCH(backend, kv_splits_merge_kernel, Launch{ceil_div(head_rows * ceil_div(args.head_dim, WARP), WARPS)},
               args, splits, (int)head_rows);
}
