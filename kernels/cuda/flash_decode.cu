/* Flash attention for segments of one row, over a paged KV cache. The query heads that share their keys are the rows of
 * the tensor cores' tile, so the cache is read once. Every warp takes keys of its own, and the block merges its warps'
 * softmaxes at the end. */
#include "kernels/cuda/flash.cuh"
#include "kernels/cuda/key_splits.cuh"
#include "kernels/cuda/partials.cuh"

constexpr int HEADS = 16;     /* of a block */
constexpr int WARP_KEYS = 16; /* in a step */
constexpr int BLOCK_KEYS = FLASH_WARPS * WARP_KEYS;
constexpr int BLOCKS_ON_A_PROCESSOR = 3;

template <int SIZE> struct WarpSheets {
    Sheet<WARP_KEYS, SIZE> k, v;

    /* Starts to copy the keys and values from `first`. Those from `end` on become zero. Eight lanes take a line of 128
     * bytes, and all pages are looked up before the first copy. */
    DEVICE void fill(const Vectors<Bf16> &keys, const Vectors<Bf16> &values, int first, int end, int size)
    {
        constexpr int TURNS = WARP_KEYS * 8 / WARP;
        int lane = lane_index();
        int rows[TURNS];
        FOR_EACH (turn, TURNS)
            rows[turn] = keys.row_of((int)min_i64(first + turn * 4 + lane / 8, end - 1));
        FOR_EACH (turn, TURNS) {
            FOR_EACH (line, SIZE / 64) {
                int key = turn * 4 + lane / 8;
                int chunk = line * 8 + lane % 8;
                bool present = first + key < end && chunk * 8 < size;
                int column = present ? chunk * 8 : 0;
                copy_start(k.chunk(key, chunk), keys.at_row(rows[turn]) + column, present);
                copy_start(v.chunk(key, chunk), values.at_row(rows[turn]) + column, present);
            }
        }
    }
};

/* The maxima are of dot products, before their scale. */
template <int SIZE> struct WarpResults {
    float mixed[HEADS][SIZE + 8]; /* keeps the rows in different banks */
    float maxima[HEADS], sums[HEADS];

    DEVICE void put(Softmax<HEADS, SIZE> &softmax)
    {
        FOR_EACH (i, HEADS / 8) {
            FOR_EACH (j, softmax.mixed.LANE_COLUMNS)
                mixed[fragment_row(i)][fragment_column(j)] = softmax.mixed.at(i, j);
            float sum = lanes_sum<QUAD>(softmax.sums[i]);
            if (lane_index() % QUAD == 0) {
                maxima[fragment_row(i)] = softmax.maxima[i];
                sums[fragment_row(i)] = sum;
            }
        }
    }
};

template <int SIZE> struct DecodeSheets {
    Sheet<HEADS, SIZE> q;
    union {
        WarpSheets<SIZE> stages[2][FLASH_WARPS];
        WarpResults<SIZE> results[FLASH_WARPS];
    };

    /* A warp that had no key weighs nothing. */
    DEVICE Mixture results_merge(int head, int column, float scale) const
    {
        float maximum = -INFINITY;
        FOR_EACH (warp, FLASH_WARPS)
            maximum = fmaxf(maximum, results[warp].maxima[head]);
        Mixture mixture = {0.0f, maximum * scale, 0.0f};
        FOR_EACH (warp, FLASH_WARPS) {
            float share = exponential<Bf16>((results[warp].maxima[head] - maximum) * scale);
            mixture.sum = fmaf(share, results[warp].sums[head], mixture.sum);
            mixture.mixed = fmaf(share, results[warp].mixed[head][column], mixture.mixed);
        }
        return mixture;
    }
};

/* The warp's steps of `keys`. Its first has arrived in stage 0. */
template <int SIZE>
DEVICE void keys_attend(Softmax<HEADS, SIZE> &softmax, const AttentionArgs &args, const Vectors<Bf16> &k,
                        const Vectors<Bf16> &v, int first, int end)
{
    auto &sheets = shared_memory<DecodeSheets<SIZE>>();
    Band band = {-HEADS, end, end};
    ROLLED
    for (int stage = 0; first < end; first += BLOCK_KEYS, stage ^= 1) {
        if (first + BLOCK_KEYS < end)
            sheets.stages[stage ^ 1][warp_index()].fill(k, v, first + BLOCK_KEYS, end, (int)args.head_dim);
        WarpSheets<SIZE> &own = sheets.stages[stage][warp_index()];
        Fragments<HEADS, WARP_KEYS> dots = sheets_dot<HEADS>(sheets.q, 0, own.k);
        dots_mask(dots, band, 0, first);
        softmax.advance(dots, args.scale * LOG2_E);
        sheet_mix(softmax.mixed, dots, own.v);
        copies_finish();
        warp_sync();
    }
}

/* Blocks are numbered by segment, KV head and tile of its group's heads. The grid's layers are the splits. */
template <int SIZE>
KERNEL(FLASH_THREADS, BLOCKS_ON_A_PROCESSOR)
flash_attend_one(BY_VALUE AttentionArgs args, BY_VALUE KeySplits splits)
{
    int size = (int)args.head_dim;
    int kv_heads = (int)args.k.columns / size;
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

    auto &sheets = shared_memory<DecodeSheets<SIZE>>();
    Vectors<Bf16> k = key_vectors<Bf16>(args, args.k, segment, kv_head, true);
    Vectors<Bf16> v = key_vectors<Bf16>(args, args.v, segment, kv_head, true);
    int first = (int)keys.first + warp_index() * WARP_KEYS;
    int end = (int)range_end(keys);
    sheets.q.fill({query_vectors<Bf16>(args, args.q, segment, first_head).at(0), size, 0, heads, nullptr}, 0, size);
    if (first < end)
        sheets.stages[0][warp_index()].fill(k, v, first, end, size);
    Softmax<HEADS, SIZE> softmax = {};
    FOR_EACH (i, HEADS / 8)
        softmax.maxima[i] = -INFINITY;
    copies_finish();
    block_sync();
    keys_attend(softmax, args, k, v, first, end);

    block_sync();
    sheets.results[warp_index()].put(softmax);
    block_sync();
    for (int at = (int)threadIdx.x; at < heads * SIZE; at += FLASH_THREADS) {
        int head = first_head + at / SIZE;
        int column = at % SIZE;
        Mixture mixture = sheets.results_merge(at / SIZE, column, args.scale);
        if (column < size && splits.partials.data)
            splits.partial_store(args, index * kv_heads * group_size(args) + head, (int)blockIdx.y, column, mixture);
        else if (column < size)
            mixture_store<Bf16>(args, segment, head, column, mixture);
    }
}

/* Enough splits to fill the GPU, and to keep one long sequence from holding up many short ones. */
static int64_t split_count(const Backend *backend, const AttentionArgs &args, int64_t blocks)
{
    constexpr int MIN_KEYS = 2 * BLOCK_KEYS;
    constexpr int AMPLE_KEYS = 2048;
    constexpr int MAX_SPLITS = 64;
    int64_t keys = keys_seen(args);
    int64_t wave = (int64_t)BLOCKS_ON_A_PROCESSOR * gpu_of(backend)->processors;
    int64_t wanted = max_i64(ceil_div(2 * wave, blocks), ceil_div(keys, AMPLE_KEYS));
    int64_t places = args.metadata.segments.rows * args.q.columns / args.head_dim;
    int64_t room = partials_room(backend, places * (args.head_dim + 2));
    return max_i64(1, min_i64(min_i64(wanted, ceil_div(keys, MIN_KEYS)), min_i64(room, MAX_SPLITS)));
}

bool flash_decode(Backend *backend, const AttentionArgs &args)
{
    if (!args.metadata.block_table.data || args.dropout.threshold || args.bias.table.data)
        return false;
    int64_t segments = args.metadata.segments.rows;
    int64_t blocks = segments * args.k.columns / args.head_dim * ceil_div(args.q.columns / args.k.columns, HEADS);
    KeySplits splits = {.keys =
                            (int)round_up(ceil_div(keys_seen(args), split_count(backend, args, blocks)), BLOCK_KEYS)};
    int64_t layers = ceil_div(keys_seen(args), splits.keys);
    if (layers > 1)
        splits.partials = partials_in_scratch(backend, tensor_shape(DTYPE_F32, 0, layers * (args.head_dim + 2)), 0);
    if (args.head_dim <= 64)
        LAUNCH(
            backend, flash_attend_one<64>,
            Launch{
                .blocks = blocks, .layers = layers, .threads = FLASH_THREADS, .shared_bytes = sizeof(DecodeSheets<64>)},
            args, splits);
    else
        LAUNCH(backend, flash_attend_one<128>,
               Launch{.blocks = blocks,
                      .layers = layers,
                      .threads = FLASH_THREADS,
                      .shared_bytes = sizeof(DecodeSheets<128>)},
               args, splits);
    splits_combine(backend, args, splits, segments);
    return true;
}
