/* Split-KV for decoding in fast numerics, after Flash-Decoding (Dao and others). One row's keys are split among
 * thread blocks. Each split leaves its partial softmax in scratch memory, and a further kernel merges those in
 * ascending order. */
#pragma once

#include "kernels/cuda/attention/strips.cuh"

/* This is one element of one head's output over some of the keys, before the division by `sum`. */
struct PartialAttention {
    float weighted_sum, maximum, sum;
};

/* Stores the result for a segment of one row. */
template <typename T>
DEVICE void attention_store(const AttentionArgs &args, Segment segment, int head, int column,
                            PartialAttention partial_result)
{
    store_one(query_vectors<T>(args, args.out, segment, head).at(0) + column,
              partial_result.weighted_sum / partial_result.sum);
    if (column == 0) {
        float *stats = row_softmax_stats(args, segment, head, 0);
        store_one(stats, partial_result.maximum);
        store_one(stats + 1, partial_result.sum);
    }
}

/* Says how the keys of the segments from `first_segment` on are split. */
struct KvSplits {
    int first_segment;
    int keys; /* in each split; the first starts at the first key that the row sees */
    /* [segments * heads, splits * (2 + head_dim)]: each split's maximum, sum and weighted sums. It is absent if no
     * row is split. */
    Tensor partials;

    DEVICE int count(const AttentionArgs &args, Segment segment) const
    {
        return (segment.keys - (int)keys_first(&args, segment, 0) + keys - 1) / keys;
    }

    DEVICE Range keys_of(const AttentionArgs &args, Segment segment, int split) const
    {
        return range_chunk(segment.keys, keys_first(&args, segment, 0) + (int64_t)split * keys, keys);
    }

    /* `head_row` is the head's row of the partials. */
    DEVICE float *partial_at(const AttentionArgs &args, int head_row, int split) const
    {
        return element<float>(partials, head_row, split * (args.head_dim + 2));
    }

    DEVICE void partial_store(const AttentionArgs &args, int head_row, int split, int column,
                              PartialAttention partial_result) const
    {
        float *partial = partial_at(args, head_row, split);
        store_one(partial + 2 + column, partial_result.weighted_sum);
        if (column == 0) {
            store_one(partial, partial_result.maximum);
            store_one(partial + 1, partial_result.sum);
        }
    }
};

/* Returns the most keys that any row sees. */
inline int64_t keys_seen(const AttentionArgs &args)
{
    return args.sliding_window ? min_i64(args.sliding_window, args.metadata.max_keys) : args.metadata.max_keys;
}

void kv_splits_merge(Backend *backend, const AttentionArgs &args, const KvSplits &splits, int64_t segments);
