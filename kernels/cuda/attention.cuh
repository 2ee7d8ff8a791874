/* What both kinds of attention kernel share. A block owns a strip of one segment's queries, or in the backward pass
 * also of its keys, and walks over the others that the strip meets. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* Tensor cores, for bf16 heads and biases up to these sizes. Segments with fewer than `least_rows` are left alone. */
constexpr int MAX_FLASH_HEAD_SIZE = 128;
constexpr int MAX_FLASH_BUCKETS = 32;
void flash_forward(Backend *backend, const AttentionArgs &args, int least_rows);
void flash_backward(Backend *backend, const AttentionBackwardArgs &args);

/* For the segments of a paged cache that have one row. If it cannot, it does nothing and gives false. */
bool flash_decode(Backend *backend, const AttentionArgs &args);

enum Side { QUERIES, KEYS };

/* Own row r meets the other side's rows from r + least to r + most, of those below `count`. */
struct Band {
    int least, most, count;

    DEVICE int first(int own) const
    {
        return own + least > 0 ? own + least : 0;
    }

    DEVICE int end(int own) const
    {
        return own + most < count ? own + most + 1 : count;
    }

    DEVICE bool holds(int own, int other) const
    {
        return other - own >= least && other - own <= most && other < count;
    }

    /* Of `owns` rows from `own` and `others` from `other`: whether every pair meets, and whether any does. */
    DEVICE bool holds_all(int own, int owns, int other, int others) const
    {
        return first(own + owns - 1) <= other && end(own) >= other + others;
    }

    DEVICE bool holds_any(int own, int owns, int other, int others) const
    {
        return first(own) < other + others && end(own + owns - 1) > other;
    }
};

struct Strip {
    Segment segment;
    int head;         /* of the side that it lies on */
    int first, count; /* within the segment; a spare block's count is not positive */
    Band band;
    int met_first, met_end; /* of the other side */
    int part;               /* where several blocks share the strip */
};

/* Strips are numbered without a table, in one of two ways. */
enum Numbering { IN_ORDER, LONGEST_FIRST };

/* In order of rows, segment s starts at number s + (its first row) / ROWS, which leaves it enough. */
template <int ROWS, Side SIDE> HOST_DEVICE int64_t strips_in_order(const AttentionArgs &args)
{
    return args.metadata.segments.rows ? (SIDE == QUERIES ? args.q : args.k).rows / ROWS + args.metadata.segments.rows
                                       : 0;
}

/* Under a causal mask a strip's work goes with its level: the strips of queries before it, or of keys after it. So that
 * the longest blocks start first, all segments' strips of one level are numbered together, from the highest level
 * down. This gives the levels, or 0 where segments differ so much that most blocks would be spare. */
template <int ROWS, Side SIDE> HOST_DEVICE int64_t strip_levels(const AttentionArgs &args)
{
    constexpr int MAX_WASTE = 4;
    int64_t levels = ceil_div(min_i64(args.metadata.max_keys, (SIDE == QUERIES ? args.q : args.k).rows), ROWS);
    return args.causal && levels * args.metadata.segments.rows <= MAX_WASTE * strips_in_order<ROWS, SIDE>(args) ? levels
                                                                                                                : 0;
}

template <int ROWS, Side SIDE, Numbering NUMBERING>
Launch over_strips(const AttentionArgs &args, int threads, size_t shared_bytes)
{
    int64_t levels = NUMBERING == LONGEST_FIRST ? strip_levels<ROWS, SIDE>(args) : 0;
    int64_t strips = levels ? levels * args.metadata.segments.rows : strips_in_order<ROWS, SIDE>(args);
    return {.blocks = strips * ((SIDE == QUERIES ? args.q : args.k).columns / args.head_dim),
            .layers = 1,
            .threads = threads,
            .shared_bytes = shared_bytes};
}

struct StripPlace {
    Segment segment;
    int first; /* beyond the segment, either way, for a spare block */
};

template <int ROWS, Side SIDE> DEVICE StripPlace strip_by_level(const AttentionArgs &args, int levels, int number)
{
    int segments = (int)args.metadata.segments.rows;
    Segment segment = segment_at(&args.metadata, number % segments);
    int level = SIDE == QUERIES ? number / segments : levels - 1 - number / segments;
    return {segment, (SIDE == QUERIES ? level : (segment.keys + ROWS - 1) / ROWS - 1 - level) * ROWS};
}

template <int ROWS, Side SIDE> DEVICE int strip_number(Segment segment, int index)
{
    return index + (SIDE == QUERIES ? segment.first_row : segment.first_key) / ROWS;
}

template <int ROWS, Side SIDE> DEVICE StripPlace strip_in_order(const AttentionArgs &args, int number)
{
    int index = 0;
    for (int end = (int)args.metadata.segments.rows; end - index > 1;) {
        int middle = (index + end) / 2;
        bool reached = strip_number<ROWS, SIDE>(segment_at(&args.metadata, middle), middle) <= number;
        index = reached ? middle : index;
        end = reached ? end : middle;
    }
    Segment segment = segment_at(&args.metadata, index);
    return {segment, (number - strip_number<ROWS, SIDE>(segment, index)) * ROWS};
}

/* The launch has `parts` blocks for each strip of each head. */
template <int ROWS, Side SIDE, Numbering NUMBERING> DEVICE Strip strip_find(const AttentionArgs &args, int parts = 1)
{
    int heads = (int)(SIDE == QUERIES ? args.q : args.k).columns / (int)args.head_dim;
    /* Late queries and early keys have the most work, so they go first. */
    int block = (int)(SIDE == QUERIES ? gridDim.x - 1 - blockIdx.x : blockIdx.x) / parts;
    int levels = NUMBERING == LONGEST_FIRST ? (int)strip_levels<ROWS, SIDE>(args) : 0;
    auto [segment, first] = levels ? strip_by_level<ROWS, SIDE>(args, levels, block / heads)
                                   : strip_in_order<ROWS, SIDE>(args, block / heads);
    int count = first < 0 ? 0 : (int)min_i64(ROWS, (SIDE == QUERIES ? segment.rows : segment.keys) - first);

    int most = args.causal ? segment.keys - segment.rows : segment.keys;
    int least = args.sliding_window ? most + 1 - (int)min_i64(args.sliding_window, segment.keys) : -segment.rows;
    Band band = SIDE == QUERIES ? Band{least, most, segment.keys} : Band{-most, -least, segment.rows};
    return {segment,
            block % heads,
            first,
            count,
            band,
            band.first(first),
            band.end(first + count - 1),
            (int)blockIdx.x % parts};
}

/* One head's vectors in one segment. */
template <typename T> struct Vectors {
    T *base;
    int stride;
    int first_slot, count;
    const AttentionMetadata *paging; /* NULL if slots are rows */

    DEVICE int row_of(int index) const
    {
        int row = first_slot + index;
        if (paging) {
            int page_rows = (int)paging->kv_block_size;
            row = (int)index_at(paging->block_table, row / page_rows) * page_rows + row % page_rows;
        }
        return row;
    }

    DEVICE T *at_row(int row) const
    {
        return base + (int64_t)row * stride;
    }

    DEVICE T *at(int index) const
    {
        return at_row(row_of(index));
    }
};

template <typename T>
DEVICE Vectors<T> query_vectors(const AttentionArgs &args, const Tensor &tensor, Segment segment, int head)
{
    return {element<T>(tensor, 0, head * args.head_dim), (int)tensor.stride, segment.first_row, segment.rows, nullptr};
}

/* Only the forward pass can have pages. */
template <typename T>
DEVICE Vectors<T> key_vectors(const AttentionArgs &args, const Tensor &tensor, Segment segment, int head,
                              bool paged = false)
{
    return {element<T>(tensor, 0, head * args.head_dim), (int)tensor.stride, segment.first_key, segment.keys,
            paged ? &args.metadata : nullptr};
}

DEVICE int group_size(const AttentionArgs &args)
{
    return (int)args.q.columns / (int)args.k.columns;
}

DEVICE float *row_statistics(const AttentionArgs &args, Segment segment, int head, int row)
{
    return element<float>(args.softmax_stats, segment.first_row + row, 2 * (int64_t)head);
}

/* In the workspace, with a head's rows side by side. */
DEVICE float *row_note(const AttentionArgs &args, Segment segment, int head, int row)
{
    return static_cast<float *>(args.workspace) + ROW_TERM_FLOATS * (head * args.q.rows + segment.first_row + row);
}

DEVICE uint32_t row_dropout_key(const AttentionArgs &args, Segment segment, int head, int row)
{
    return dropout_row_key(&args.dropout, segment.first_row + row, head);
}

template <typename T> DEVICE float bias_at(const AttentionArgs &args, int head, int distance)
{
    return load_one(element<T>(args.bias.table, head, bucket_at(&args.bias, distance)));
}

DEVICE float *row_bucket_sums(const AttentionBackwardArgs &args, const Strip &strip, int row)
{
    return element<float>(args.d_bias, strip.segment.first_row + row, strip.head * args.forward.bias.table.columns);
}
