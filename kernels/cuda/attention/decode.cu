/* Paged attention for decoding, where flash_decode.cu cannot do it. One kernel scores the keys, all side by side. A
 * second sums the weighted values: in exact numerics as one chain for each element, and in fast ones in splits of
 * the keys.
 *
 * A thread block's warps are query heads that share a KV head, so it reads the keys once. Whatever a row does not
 * see is not read, and counts as -0 times +0, which changes no bit of any sum. */
#include "kernels/cuda/attention/split_kv.cuh"

constexpr int TILE_K = 128; /* the part of each chain that passes through shared memory at a time */
constexpr int SPLIT_KEYS = 256;
constexpr int MAX_GRID_Y = 128; /* so that one long segment does not give each short one thousands of idle blocks */

using Quad = Floats<4>;

/* These are one launch's segments, and their scratch memory, which has a row for each of their heads. */
struct SegmentBatch {
    KvSplits splits;
    Tensor scores;
};

/* A thread block takes up to WARPS query heads of one segment's row. */
struct HeadGroup {
    Segment segment;
    int kv_head, first_head, heads;
    int first_key, end_key;
    int first_scratch_row; /* the first head's row of scratch memory */
};

HOST_DEVICE int64_t head_groups_per_kv_head(const AttentionArgs &args)
{
    return ceil_div(args.q.columns / args.k.columns, WARPS);
}

static DEVICE HeadGroup head_group_find(const AttentionArgs &args, const SegmentBatch &batch, int number)
{
    int kv_heads = (int)args.k.columns / (int)args.head_dim;
    int head_groups = (int)head_groups_per_kv_head(args);
    int index = number / head_groups / kv_heads;
    int member = number % head_groups * WARPS;
    HeadGroup group = {segment_at(&args.metadata, batch.splits.first_segment + index), number / head_groups % kv_heads};
    group.first_head = group.kv_head * group_size(args) + member;
    group.heads = (int)min_i64(WARPS, group_size(args) - member);
    group.first_key = (int)keys_first(&args, group.segment, 0);
    group.end_key = group.segment.keys;
    group.first_scratch_row = index * kv_heads * group_size(args) + group.first_head;
    return group;
}

/* These are a thread's pieces of a rectangle of keys or values, on their way from the KV cache to shared memory. */
template <typename T, int N, int KEYS, int COLUMNS> struct TileLoad {
    static constexpr int ACROSS = COLUMNS / N;
    Floats<N> pieces[KEYS * ACROSS / THREADS];

    DEVICE void fetch(const HeadVectors<T> &vectors, const HeadGroup &group, int first_key, int first_column,
                      int head_dim)
    {
        int column = first_column + (int)threadIdx.x % ACROSS * N;
        FOR_EACH (pass, KEYS * ACROSS / THREADS) {
            int key = first_key + (pass * THREADS + (int)threadIdx.x) / ACROSS;
            bool present = key >= group.first_key && key < group.end_key && column < head_dim;
            pieces[pass] = present ? load<N>(vectors.at(key) + column) : Floats<N>{};
        }
    }

    template <int PITCH> DEVICE void put(float (&tile)[KEYS][PITCH]) const
    {
        FOR_EACH (pass, KEYS * ACROSS / THREADS)
            reinterpret_cast<Floats<N> *>(tile[(pass * THREADS + threadIdx.x) / ACROSS])[threadIdx.x % ACROSS] =
                pieces[pass];
    }
};

struct alignas(16) ScoreTiles {
    float queries[WARPS][TILE_K];
    float keys[WARP][TILE_K + 4]; /* keeps the lanes' quads in different banks */
};

/* A lane has one key's chain. blockIdx.y strides over the keys. */
template <typename T, int N>
KERNEL(THREADS, 2)
decode_scores_kernel(BY_VALUE AttentionArgs args, BY_VALUE SegmentBatch batch)
{
    HeadGroup group = head_group_find(args, batch, (int)blockIdx.x);
    if (group.segment.rows != 1)
        return;
    auto &shared = shared_memory<ScoreTiles>();
    int head_dim = (int)args.head_dim;
    bool active = warp_index() < group.heads;
    HeadVectors<T> k = key_vectors<T>(args, args.k, group.segment, group.kv_head, true);
    const T *query = query_vectors<T>(args, args.q, group.segment, group.first_head + warp_index()).at(0);
    for (int first = (group.first_key / WARP + (int)blockIdx.y) * WARP; first < group.end_key;
         first += (int)gridDim.y * WARP) {
        float dot = 0.0f;
        for (int start = 0; start < head_dim; start += TILE_K) {
            TileLoad<T, N, WARP, TILE_K> keys;
            keys.fetch(k, group, first, start, head_dim);
            block_sync();
            keys.put(shared.keys);
            for (int term = lane_index(); active && term < TILE_K; term += WARP)
                shared.queries[warp_index()][term] = start + term < head_dim ? load_one(query + start + term) : -0.0f;
            block_sync();
            for (int term = 0; active && term < TILE_K && start + term < head_dim; term += 4) {
                Quad left = reinterpret_cast<const Quad &>(shared.queries[warp_index()][term]);
                Quad right = reinterpret_cast<const Quad &>(shared.keys[lane_index()][term]);
                FOR_EACH (i, 4)
                    dot = fmaf(left.at[i], right.at[i], dot);
            }
        }
        if (active && args.bias.table.data)
            dot +=
                bias_at<T>(args, group.first_head + warp_index(), key_distance(group.segment, 0, first + lane_index()));
        if (active && first + lane_index() < group.end_key)
            store_one(element<float>(batch.scores, group.first_scratch_row + warp_index(), first + lane_index()),
                      dot * args.scale);
    }
}

struct alignas(16) ValueTiles {
    float weights[WARPS][TILE_K];
    float values[TILE_K][WARP];
};

/* Sums over the group's keys. Tiles start at multiples of 32, so that a key's lane is the reference's. */
template <typename T, int N>
DEVICE PartialAttention values_sum(const AttentionArgs &args, const SegmentBatch &batch, const HeadGroup &group,
                                   int first_column)
{
    auto &shared = shared_memory<ValueTiles>();
    bool active = warp_index() < group.heads;
    const float *scores = element<float>(batch.scores, group.first_scratch_row + warp_index());
    HeadVectors<T> v = key_vectors<T>(args, args.v, group.segment, group.kv_head, true);
    int first = group.first_key / WARP * WARP;
    TileLoad<T, N, TILE_K, WARP> values;
    values.fetch(v, group, first, first_column, (int)args.head_dim);

    PartialAttention partial_result = {0.0f, -INFINITY, 0.0f};
    for (int key = group.first_key + lane_index(); active && key < group.end_key; key += WARP)
        partial_result.maximum = larger_of(partial_result.maximum, load_one(scores + key));
    partial_result.maximum = warp_reduce_max(partial_result.maximum) + 0.0f;
    for (; first < group.end_key; first += TILE_K) {
        block_sync();
        values.put(shared.values);
        FOR_EACH (pass, TILE_K / WARP) {
            int key = first + pass * WARP + lane_index();
            bool seen = active && key >= group.first_key && key < group.end_key;
            float weight = seen ? exponential<T>(load_one(scores + key) - partial_result.maximum) : -0.0f;
            shared.weights[warp_index()][key - first] = weight;
            partial_result.sum += weight;
        }
        block_sync();
        values.fetch(v, group, first + TILE_K, first_column, (int)args.head_dim);
        for (int term = 0; active && term < TILE_K && first + term < group.end_key; term += 4) {
            Quad weights = reinterpret_cast<const Quad &>(shared.weights[warp_index()][term]);
            FOR_EACH (i, 4)
                partial_result.weighted_sum =
                    fmaf(weights.at[i], shared.values[term + i][lane_index()], partial_result.weighted_sum);
        }
    }
    partial_result.sum = warp_reduce_sum(partial_result.sum);
    return partial_result;
}

/* Blocks are numbered by their group of heads, and then by their 32 elements of each head. A lane has one element's
 * chain. blockIdx.y strides over the splits. */
template <typename T, int N>
KERNEL(THREADS, 2)
decode_values_kernel(BY_VALUE AttentionArgs args, BY_VALUE SegmentBatch batch)
{
    int across = (int)ceil_div(args.head_dim, WARP);
    HeadGroup group = head_group_find(args, batch, (int)blockIdx.x / across);
    int column = (int)blockIdx.x % across * WARP + lane_index();
    int count = group.segment.rows == 1 ? batch.splits.count(args, group.segment) : 0;
    for (int split = (int)blockIdx.y; split < count; split += (int)gridDim.y) {
        Range keys = batch.splits.keys_of(args, group.segment, split);
        group.first_key = (int)keys.first;
        group.end_key = (int)range_end(keys);
        PartialAttention partial_result = values_sum<T, N>(args, batch, group, column - lane_index());
        if (warp_index() >= group.heads || column >= args.head_dim)
            continue;
        if (batch.splits.partials.data)
            batch.splits.partial_store(args, group.first_scratch_row + warp_index(), split, column, partial_result);
        else
            attention_store<T>(args, group.segment, group.first_head + warp_index(), column, partial_result);
    }
}

template <typename T, int N>
static void batch_launch(Backend *backend, const AttentionArgs &args, const SegmentBatch &batch, int64_t segments)
{
    int64_t head_groups = segments * args.k.columns / args.head_dim * head_groups_per_kv_head(args);
    Launch scores = {
        .blocks = head_groups,
        .grid_y = min_i64(MAX_GRID_Y, ceil_div(args.metadata.max_keys, WARP)),
        .shared_bytes = sizeof(ScoreTiles),
    };
    Launch values = {
        .blocks = head_groups * ceil_div(args.head_dim, WARP),
        .grid_y = min_i64(MAX_GRID_Y, ceil_div(args.metadata.max_keys, batch.splits.keys)),
        .shared_bytes = sizeof(ValueTiles),
    };
    LAUNCH(backend, (decode_scores_kernel<T, N>), scores, args, batch);
    LAUNCH(backend, (decode_values_kernel<T, N>), values, args, batch);
    kv_splits_merge(backend, args, batch.splits, segments);
}

/* It takes as many batches of segments as the size of the scratch memory makes necessary. */
bool decode_attention(Backend *backend, const AttentionArgs &args)
{
    if (!args.metadata.block_table.data || args.dropout.threshold)
        return false;
    int64_t keys = args.metadata.max_keys;
    int64_t heads = args.q.columns / args.head_dim;
    int64_t segments = args.metadata.segments.rows;
    bool splits_keys = args.q.dtype == DTYPE_BF16 && keys > SPLIT_KEYS;

    /* A head's row of scratch memory holds its scores, and then the partial results of its splits. */
    int64_t partial_floats = splits_keys ? ceil_div(keys, SPLIT_KEYS) * (args.head_dim + 2) : 0;
    Tensor scratch = tensor_shape(DTYPE_F32, 0, keys + partial_floats);
    scratch.data = backend->scratch;
    int64_t batch_size = gpu_of(backend)->scratch_bytes / (heads * scratch.columns * (int64_t)sizeof(float));
    if (!batch_size)
        return false;

    SegmentBatch batch = {.splits = {.keys = (int)keys}, .scores = scratch};
    if (splits_keys)
        batch.splits = {.keys = SPLIT_KEYS, .partials = tensor_slice_columns(scratch, {keys, partial_floats})};
    bool aligned = args.head_dim % 8 == 0 && are_aligned(args.k, args.v);
    for (int64_t first = 0; first < segments; first += batch_size) {
        batch.splits.first_segment = (int)first;
        dispatch_packing<ELEMENTWISE_FLOATS>(args.q.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
            batch_launch<T, N>(backend, args, batch, min_i64(batch_size, segments - first));
        });
    }
    return true;
}
