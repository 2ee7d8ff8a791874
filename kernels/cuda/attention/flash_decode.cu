/* Flash attention for decoding: segments of one row, over a paged KV cache. The query heads that share a KV head are
 * the rows of the tensor cores' tile, so the cache is read once. Every warp takes keys of its own, and the thread
 * block merges its warps' softmaxes at the end. */
#include "kernels/cuda/attention/flash.cuh"
#include "kernels/cuda/attention/split_kv.cuh"
#include "kernels/cuda/common/partial_sums.cuh"

constexpr int HEADS = 16;     /* in a thread block */
constexpr int WARP_KEYS = 16; /* in a step */
constexpr int BLOCK_KEYS = MMA_WARPS * WARP_KEYS;
constexpr int BLOCKS_PER_SM = 3;

template <int HEAD_DIM> struct WarpTiles {
    SharedTile<WARP_KEYS, HEAD_DIM> k, v;

    /* Starts to copy the keys and values from `first`. Those from `end` on become zero. Eight lanes take a line of
     * 128 bytes, and all lookups in the block table come before the first copy. */
    DEVICE void fill(const HeadVectors<Bf16> &keys, const HeadVectors<Bf16> &values, int first, int end, int head_dim)
    {
        constexpr int PASSES = WARP_KEYS * 8 / WARP;
        int lane = lane_index();
        int rows[PASSES];
        FOR_EACH (pass, PASSES)
            rows[pass] = keys.row_of((int)min_i64(first + pass * 4 + lane / 8, end - 1));
        FOR_EACH (pass, PASSES) {
            FOR_EACH (line, HEAD_DIM / 64) {
                int key = pass * 4 + lane / 8;
                int chunk = line * 8 + lane % 8;
                bool present = first + key < end && chunk * 8 < head_dim;
                int column = present ? chunk * 8 : 0;
                cp_async(k.chunk(key, chunk), keys.at_row(rows[pass]) + column, present);
                cp_async(v.chunk(key, chunk), values.at_row(rows[pass]) + column, present);
            }
        }
    }
};

/* The maxima are of dot products, before their scale. */
template <int HEAD_DIM> struct WarpResults {
    float weighted_sum[HEADS][HEAD_DIM + 8]; /* keeps the rows in different banks */
    float maxima[HEADS], sums[HEADS];

    DEVICE void put(OnlineSoftmax<HEADS, HEAD_DIM> &softmax)
    {
        FOR_EACH (i, HEADS / 8) {
            FOR_EACH (j, softmax.weighted_sum.LANE_COLUMNS)
                weighted_sum[fragment_row(i)][fragment_column(j)] = softmax.weighted_sum.at(i, j);
            float sum = warp_reduce_sum<QUAD>(softmax.sums[i]);
            if (lane_index() % QUAD == 0) {
                maxima[fragment_row(i)] = softmax.maxima[i];
                sums[fragment_row(i)] = sum;
            }
        }
    }
};

template <int HEAD_DIM> struct DecodeTiles {
    SharedTile<HEADS, HEAD_DIM> q;
    union {
        WarpTiles<HEAD_DIM> stages[2][MMA_WARPS];
        WarpResults<HEAD_DIM> results[MMA_WARPS];
    };

    /* A warp that had no key weighs nothing. */
    DEVICE PartialAttention results_merge(int head, int column, float scale) const
    {
        float maximum = -INFINITY;
        FOR_EACH (warp, MMA_WARPS)
            maximum = fmaxf(maximum, results[warp].maxima[head]);
        PartialAttention partial_result = {0.0f, maximum * scale, 0.0f};
        FOR_EACH (warp, MMA_WARPS) {
            float rescale = exponential<Bf16>((results[warp].maxima[head] - maximum) * scale);
            partial_result.sum = fmaf(rescale, results[warp].sums[head], partial_result.sum);
            partial_result.weighted_sum =
                fmaf(rescale, results[warp].weighted_sum[head][column], partial_result.weighted_sum);
        }
        return partial_result;
    }
};

/* Attends to this warp's keys from `first` up to `end`. The first of them have arrived in stage 0. */
template <int HEAD_DIM>
DEVICE void keys_attend(OnlineSoftmax<HEADS, HEAD_DIM> &softmax, const AttentionArgs &args, const HeadVectors<Bf16> &k,
                        const HeadVectors<Bf16> &v, int first, int end)
{
    auto &shared = shared_memory<DecodeTiles<HEAD_DIM>>();
    MaskBand band = {-HEADS, end, end};
    ROLLED
    for (int stage = 0; first < end; first += BLOCK_KEYS, stage ^= 1) {
        if (first + BLOCK_KEYS < end)
            shared.stages[stage ^ 1][warp_index()].fill(k, v, first + BLOCK_KEYS, end, (int)args.head_dim);
        WarpTiles<HEAD_DIM> &own = shared.stages[stage][warp_index()];
        Fragments<HEADS, WARP_KEYS> dots = mma_dots<HEADS>(shared.q, 0, own.k);
        dots_mask(dots, band, 0, first);
        softmax.advance(dots, args.scale * LOG2_E);
        mma_weighted_sum(softmax.weighted_sum, dots, own.v);
        cp_async_wait_all();
        warp_sync();
    }
}

/* Blocks are numbered by segment, KV head and tile of its group's heads. blockIdx.y is the split. */
template <int HEAD_DIM>
KERNEL(MMA_THREADS, BLOCKS_PER_SM)
flash_decode_kernel(BY_VALUE AttentionArgs args, BY_VALUE KvSplits splits)
{
    int head_dim = (int)args.head_dim;
    int kv_heads = (int)args.k.columns / head_dim;
    int tiles = (group_size(args) + HEADS - 1) / HEADS;
    int index = (int)blockIdx.x / tiles / kv_heads;
    int kv_head = (int)blockIdx.x / tiles % kv_heads;
    int member = (int)blockIdx.x % tiles * HEADS;
    int first_head = kv_head * group_size(args) + member;
    int heads = (int)min_i64(HEADS, group_size(args) - member);
    Segment segment = segment_at(&args.metadata, index);
    Range keys = splits.keys_of(args, segment, (int)blockIdx.y);
    if (segment.rows != 1 || keys.count <= 0)
        return;

    auto &shared = shared_memory<DecodeTiles<HEAD_DIM>>();
    HeadVectors<Bf16> k = key_vectors<Bf16>(args, args.k, segment, kv_head, true);
    HeadVectors<Bf16> v = key_vectors<Bf16>(args, args.v, segment, kv_head, true);
    int first = (int)keys.first + warp_index() * WARP_KEYS;
    int end = (int)range_end(keys);
    /* The token's query heads are the rows of the tile. */
    HeadVectors<Bf16> queries = {
        .base = query_vectors<Bf16>(args, args.q, segment, first_head).at(0),
        .stride = head_dim,
        .count = heads,
    };
    shared.q.fill(queries, 0, head_dim);
    if (first < end)
        shared.stages[0][warp_index()].fill(k, v, first, end, head_dim);
    OnlineSoftmax<HEADS, HEAD_DIM> softmax = {};
    FOR_EACH (i, HEADS / 8)
        softmax.maxima[i] = -INFINITY;
    cp_async_wait_all();
    block_sync();
    keys_attend(softmax, args, k, v, first, end);

    block_sync();
    shared.results[warp_index()].put(softmax);
    block_sync();
    for (int at = (int)threadIdx.x; at < heads * HEAD_DIM; at += MMA_THREADS) {
        int head = first_head + at / HEAD_DIM;
        int column = at % HEAD_DIM;
        PartialAttention partial_result = shared.results_merge(at / HEAD_DIM, column, args.scale);
        if (column < head_dim && splits.partials.data)
            splits.partial_store(args, index * kv_heads * group_size(args) + head, (int)blockIdx.y, column,
                                 partial_result);
        else if (column < head_dim)
            attention_store<Bf16>(args, segment, head, column, partial_result);
    }
}

/* Returns enough splits to fill the GPU, and to keep one long sequence from holding up many short ones. */
static int64_t split_count(const Backend *backend, const AttentionArgs &args, int64_t blocks)
{
    constexpr int MIN_KEYS = 2 * BLOCK_KEYS;
    constexpr int AMPLE_KEYS = 2048;
    constexpr int MAX_SPLITS = 64;
    int64_t keys = keys_seen(args);
    int64_t wave = (int64_t)BLOCKS_PER_SM * gpu_of(backend)->sm_count;
    int64_t wanted = max_i64(ceil_div(2 * wave, blocks), ceil_div(keys, AMPLE_KEYS));
    int64_t head_rows = args.metadata.segments.rows * args.q.columns / args.head_dim;
    int64_t capacity = partials_capacity(backend, head_rows * (args.head_dim + 2));
    return max_i64(1, min_i64(min_i64(wanted, ceil_div(keys, MIN_KEYS)), min_i64(capacity, MAX_SPLITS)));
}

bool flash_decode(Backend *backend, const AttentionArgs &args)
{
    if (!args.metadata.block_table.data || args.dropout.threshold || args.bias.table.data)
        return false;
    int64_t segments = args.metadata.segments.rows;
    int64_t blocks = segments * args.k.columns / args.head_dim * ceil_div(args.q.columns / args.k.columns, HEADS);
    int64_t keys_per_split = ceil_div(keys_seen(args), split_count(backend, args, blocks));
    KvSplits splits = {.keys = (int)round_up(keys_per_split, BLOCK_KEYS)};
    Launch launch = {.blocks = blocks, .grid_y = ceil_div(keys_seen(args), splits.keys), .threads = MMA_THREADS};
    if (launch.grid_y > 1) {
        Tensor shape = tensor_shape(DTYPE_F32, 0, launch.grid_y * (args.head_dim + 2));
        splits.partials = partials_in_scratch(backend, shape, 0);
    }
    if (args.head_dim <= 64) {
        launch.shared_bytes = sizeof(DecodeTiles<64>);
        LAUNCH(backend, flash_decode_kernel<64>, launch, args, splits);
    } else {
        launch.shared_bytes = sizeof(DecodeTiles<128>);
        LAUNCH(backend, flash_decode_kernel<128>, launch, args, splits);
    }
    kv_splits_merge(backend, args, splits, segments);
    return true;
}
