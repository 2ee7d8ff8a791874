/* In fast numerics, one row's keys are split among blocks, after Flash-Decoding (Dao and others). Each split leaves its
 * share of the softmax in scratch memory, and a further kernel adds those in ascending order. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* Of one element of one head, over some of the keys. */
struct Mixture {
    float mixed, maximum, sum;
};

/* Stores the result for a segment of one row. */
template <typename T>
DEVICE void mixture_store(const AttentionArgs &args, Segment segment, int head, int column, Mixture mixture)
{
    store_one(query_vectors<T>(args, args.out, segment, head).at(0) + column, mixture.mixed / mixture.sum);
    if (column == 0) {
        float *statistics = row_statistics(args, segment, head, 0);
        store_one(statistics, mixture.maximum);
        store_one(statistics + 1, mixture.sum);
    }
}

/* Of some of a pass's segments. */
struct KeySplits {
    int first_segment;
    int keys; /* in each; the first starts at the first key that the row sees */
    /* A row for each head of each segment, with each split's maximum, sum and mixed values. Absent if no row is split.
     */
    Tensor partials;

    DEVICE int count(const AttentionArgs &args, Segment segment) const
    {
        return (segment.keys - (int)keys_first(&args, segment, 0) + keys - 1) / keys;
    }

    DEVICE Range keys_of(const AttentionArgs &args, Segment segment, int split) const
    {
        return range_chunk(segment.keys, keys_first(&args, segment, 0) + (int64_t)split * keys, keys);
    }

    /* `place` is the head's row of the partials. */
    DEVICE float *partial_at(const AttentionArgs &args, int place, int split) const
    {
        return element<float>(partials, place, split * (args.head_dim + 2));
    }

    DEVICE void partial_store(const AttentionArgs &args, int place, int split, int column, Mixture mixture) const
    {
        float *partial = partial_at(args, place, split);
        store_one(partial + 2 + column, mixture.mixed);
        if (column == 0) {
            store_one(partial, mixture.maximum);
            store_one(partial + 1, mixture.sum);
        }
    }
};

/* The most keys that a row of the pass sees. */
inline int64_t keys_seen(const AttentionArgs &args)
{
    return args.sliding_window ? min_i64(args.sliding_window, args.metadata.max_keys) : args.metadata.max_keys;
}

void splits_combine(Backend *backend, const AttentionArgs &args, const KeySplits &splits, int64_t segments);
