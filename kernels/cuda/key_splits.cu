#include "kernels/cuda/key_splits.cuh"

/* A warp takes 32 elements of one head. */
static KERNEL(THREADS, 1) splits_add(BY_VALUE AttentionArgs args, BY_VALUE KeySplits splits, int places)
{
    int heads = (int)args.q.columns / (int)args.head_dim;
    int across = (int)ceil_div(args.head_dim, WARP);
    int warp = (int)blockIdx.x * WARPS + warp_index();
    int place = warp / across;
    int column = warp % across * WARP + lane_index();
    if (place >= places)
        return;
    Segment segment = segment_at(&args.metadata, splits.first_segment + place / heads);
    if (segment.rows != 1)
        return;
    int count = splits.count(args, segment);
    Mixture whole = {0.0f, -INFINITY, 0.0f};
    for (int split = lane_index(); split < count; split += WARP)
        whole.maximum = larger_of(whole.maximum, load_one(splits.partial_at(args, place, split)));
    whole.maximum = lanes_max(whole.maximum);
    if (column >= args.head_dim)
        return;
    UNROLLED_BY_4
    for (int split = 0; split < count; split++) {
        const float *partial = splits.partial_at(args, place, split);
        float share = exponential<Bf16>(load_one(partial) - whole.maximum);
        whole.sum = fmaf(share, load_one(partial + 1), whole.sum);
        whole.mixed = fmaf(share, load_one(partial + 2 + column), whole.mixed);
    }
    mixture_store<Bf16>(args, segment, place % heads, column, whole);
}

void splits_combine(Backend *backend, const AttentionArgs &args, const KeySplits &splits, int64_t segments)
{
    int64_t places = segments * args.q.columns / args.head_dim;
    if (splits.partials.data)
        LAUNCH(backend, splits_add, Launch{ceil_div(places * ceil_div(args.head_dim, WARP), WARPS)}, args, splits,
               (int)places);
}
