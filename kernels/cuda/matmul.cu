/* Matrix products. Fast ones go to cuBLAS. In an exact one a block owns a tile of 128 x 128 results and each thread 8 x
 * 8 of them, so every result is still one fma chain in one register. */
#include <bit>

#include "kernels/cuda/decode.cuh"
#include "kernels/cuda/tree.cuh"

constexpr int TILE = PRODUCT_TILE;
constexpr int DEPTH = 8;        /* terms that pass through shared memory at a time */
constexpr int PITCH = TILE + 4; /* spreads a transposing store over the banks */
constexpr int SIDE = 16;        /* threads along each edge of the tile */

using Quad = Floats<4>;
using Panel = float[DEPTH][PITCH];

struct alignas(16) Shared {
    Panel a[2], b[2];
    Quad leaving[WARPS][WARP];
};

/* A thread has four neighbouring rows in each half of the tile, and likewise columns. */
struct Sums {
    Quad at[8][2];
};

/* One thread's share of bringing a factor into shared memory: four neighbouring elements of each panel. ALONG_TERMS
 * says that the terms of a chain are neighbours in memory. A factor that lies in panels names its Stored type. */
template <bool ALONG_TERMS, typename Stored = void> struct Feeder {
    const Tensor &factor;
    int corner;
    bool aligned;

    static DEVICE int term()
    {
        return (int)(ALONG_TERMS ? threadIdx.x % 2 * 4 : threadIdx.x / WARP);
    }

    static DEVICE int place()
    {
        return (int)(ALONG_TERMS ? threadIdx.x / 2 : threadIdx.x % WARP * 4);
    }

    /* Results beyond the matrix are dropped, so what is read for them does not matter. */
    DEVICE Quad fetch(int start, int end, float fill) const
    {
        int at = start + term();
        int across = corner + place();
        if constexpr (!std::is_void_v<Stored>)
            return load_some<4>(panel_element<Stored>(factor, across, at),
                                at < end && across < (int)factor.rows ? 4 : 0, fill);
        int count = ALONG_TERMS ? end - at : at < end ? (int)factor.columns - across : 0;
        int row = ALONG_TERMS ? (across < (int)factor.rows ? across : 0) : at;
        const float *from =
            static_cast<const float *>(factor.data) + ((int64_t)row * (int)factor.stride + (ALONG_TERMS ? at : across));
        if (aligned && count >= 4)
            return load<4>(from);
        Quad quad;
        FOR_EACH (i, 4)
            quad.at[i] = i < count ? load_one(from + i) : fill;
        return quad;
    }

    static DEVICE void put(Panel &panel, Quad quad)
    {
        if constexpr (ALONG_TERMS) {
            FOR_EACH (i, 4)
                panel[term() + i][place()] = quad.at[i];
        } else {
            reinterpret_cast<Quad &>(panel[term()][place()]) = quad;
        }
    }
};

/* Over half of their terms, from `first`. */
static DEVICE void panels_multiply(Sums &sums, const Panel &a, const Panel &b, int first)
{
    FOR_EACH (term, DEPTH / 2) {
        Quad left[2];
        Quad right[2];
        FOR_EACH (half, 2) {
            left[half] = reinterpret_cast<const Quad *>(a[first + term])[half * SIDE + threadIdx.x / SIDE];
            right[half] = reinterpret_cast<const Quad *>(b[first + term])[half * SIDE + threadIdx.x % SIDE];
        }
        FOR_EACH (row, 8)
            FOR_EACH (column, 8) {
                float &sum = sums.at[row][column / 4].at[column % 4];
                sum = fmaf(left[row / 4].at[row % 4], right[column / 4].at[column % 4], sum);
            }
    }
}

/* Advances every chain over the terms from `first` to `end`, fetching the next panels while it multiplies: one at a
 * time, to spare registers. The last panel is filled up with -0 times +0, which changes no bit of any sum. */
template <typename A, typename B> DEVICE void chains_advance(Sums &sums, const A &a, const B &b, int first, int end)
{
    Shared &shared = shared_memory<Shared>();
    A::put(shared.a[first / DEPTH & 1], a.fetch(first, end, -0.0f));
    B::put(shared.b[first / DEPTH & 1], b.fetch(first, end, 0.0f));
    block_sync();
    ROLLED
    for (int start = first; start < end; start += DEPTH) {
        int turn = start / DEPTH & 1;
        Quad next = a.fetch(start + DEPTH, end, -0.0f);
        panels_multiply(sums, shared.a[turn], shared.b[turn], 0);
        A::put(shared.a[turn ^ 1], next);
        next = b.fetch(start + DEPTH, end, 0.0f);
        panels_multiply(sums, shared.a[turn], shared.b[turn], DEPTH / 2);
        B::put(shared.b[turn ^ 1], next);
        block_sync();
    }
}

struct Corner {
    int row, column;
};

/* Calls deliver(row, column, sum) for the tile's results. They first change lanes, so that a warp covers one run of 32.
 */
template <typename Deliver>
DEVICE void sums_deliver(const Sums &sums, Corner corner, const Tensor &out, Deliver deliver)
{
    int warp = thread_number_afresh() / WARP;
    int lane = thread_number_afresh() % WARP;
    Quad *leaving = shared_memory<Shared>().leaving[warp];
    FOR_EACH (i, 8) {
        FOR_EACH (half, 2) {
            warp_sync();
            leaving[lane] = sums.at[i][half];
            warp_sync();
            ROLLED
            for (int run = 0; run < 4; run++) {
                int row = corner.row + i / 4 * (TILE / 2) + (2 * warp + run / 2) * 4 + i % 4;
                int column = corner.column + half * (TILE / 2) + run % 2 * WARP + lane;
                if (row < out.rows && column < out.columns)
                    deliver(row, column, reinterpret_cast<const float *>(leaving)[run * WARP + lane]);
            }
        }
    }
}

/* One launch's tiles, and where the sums of their finished subtrees wait: `levels` tiles for each block. */
struct Round {
    Corner first;
    int levels;
    Quad *waiting;

    /* A thread's 16 quads lie THREADS apart. */
    DEVICE Quad *waiting_at(int level) const
    {
        int block = (int)(blockIdx.y * gridDim.x + blockIdx.x);
        return waiting + ((block * levels + level) * 16 * THREADS + thread_number_afresh());
    }
};

template <typename RightFeeder>
KERNEL(THREADS, PRODUCT_BLOCKS_ON_A_PROCESSOR)
tiles_multiply(BY_VALUE MatmulArgs args, BY_VALUE Runs runs, BY_VALUE Round round, bool aligned)
{
    Corner corner = {round.first.row + (int)blockIdx.y * TILE, round.first.column + (int)blockIdx.x * TILE};
    Feeder<true> a = {args.a, corner.row, aligned};
    RightFeeder b = {args.b, corner.column, aligned};
    Sums sums;
    ROLLED
    for (int leaf = 0; leaf < runs.tree.leaves; leaf++) {
        sums = {};
        ROLLED
        for (int part = 0; part < runs.parts; part++)
            chains_advance(sums, a, b, runs.bounds[part][leaf], runs.bounds[part][leaf + 1]);
        int waiting = runs.tree.waiting[leaf];
        ROLLED
        for (int kept = waiting - runs.tree.merges[leaf]; waiting > kept; waiting--) {
            const Quad *lefts = round.waiting_at(waiting - 1);
            FOR_EACH (i, 16) {
                Quad left = global_load(lefts + i * THREADS);
                FOR_EACH (j, 4)
                    sums.at[i / 2][i % 2].at[j] += left.at[j];
            }
        }
        Quad *place = round.waiting_at(waiting);
        if (leaf < runs.tree.leaves - 1)
            FOR_EACH (i, 16)
                global_store(place + i * THREADS, sums.at[i / 2][i % 2]);
    }
    sums_deliver(sums, corner, args.out,
                 [&](int row, int column, float sum) { store_one(element<float>(args.out, row, column), sum); });
}

static int64_t resident_blocks(const Backend *backend)
{
    return (int64_t)gpu_of(backend)->processors * PRODUCT_BLOCKS_ON_A_PROCESSOR;
}

/* In as many rounds as the scratch memory makes necessary. */
static void exact_multiply(Backend *backend, const MatmulArgs &args)
{
    Runs runs = runs_of(args.depth);
    bool aligned = are_aligned(args.a, args.b);
    for (int part = 0; part < runs.parts; part++)
        for (int leaf = 0; leaf < runs.tree.leaves; leaf++)
            aligned &= runs.bounds[part][leaf] % 4 == 0;
    auto kernel = args.b_transposed ? tiles_multiply<Feeder<true>> : tiles_multiply<Feeder<false>>;
    if (args.b.in_panels)
        stored_type_choose(args.b, [&]<typename T>(T) { kernel = tiles_multiply<Feeder<false, T>>; });
    int levels = (int)std::bit_width((unsigned)runs.tree.leaves - 1);
    int64_t most_tiles = levels ? resident_blocks(backend) * (TREE_LEVELS / levels) : UINT16_MAX;
    int64_t across = min_i64(most_tiles, divide_up(args.out.columns, TILE));
    int64_t down = most_tiles / across;
    for (int64_t row = 0; row < args.out.rows; row += down * TILE) {
        for (int64_t column = 0; column < args.out.columns; column += across * TILE) {
            Launch launch = {min_i64(across, divide_up(args.out.columns - column, TILE)),
                             min_i64(down, divide_up(args.out.rows - row, TILE)), THREADS, sizeof(Shared)};
            Round round = {{(int)row, (int)column}, levels, reinterpret_cast<Quad *>(backend->scratch)};
            kernel_launch(backend, "launching tiles_multiply", kernel, launch, args, runs, round, aligned);
        }
    }
}

void cuda_matmul(Backend *backend, const MatmulArgs *args)
{
    CublasProduct product = {args->out, args->a, args->b, false, args->b_transposed, false};
    if (tensor_count(args->out) && args->a.dtype == DTYPE_BF16)
        cublas_multiply(gpu_of(backend), &product);
    else if (tensor_count(args->out) && !decode_multiply(backend, *args))
        exact_multiply(backend, *args);
}

/* The grid's layers share out the blocks of tokens. */
static KERNEL(THREADS, PRODUCT_BLOCKS_ON_A_PROCESSOR) tiles_sum_tokens(BY_VALUE WeightGradientArgs args, bool aligned)
{
    const GradientSink &sink = args.sink;
    int across = (int)divide_up(sink.sums.columns, TILE);
    Corner corner = {(int)blockIdx.x / across * TILE, (int)blockIdx.x % across * TILE};
    Feeder<false> a = {args.d_out, corner.row, aligned};
    Feeder<false> b = {args.x, corner.column, aligned};
    for (int index = (int)blockIdx.y, count = (int)block_count(args.x); index < count; index += (int)gridDim.y) {
        Range block = block_numbered(args.x, index);
        Sums sums = {};
        chains_advance(sums, a, b, (int)block.first, (int)range_end(block));
        sums_deliver(sums, corner, sink.sums, [&](int row, int column, float chain) {
            sink_give(sink, row * sink.sums.stride + column, chain);
        });
    }
}

void cuda_weight_gradient(Backend *backend, const WeightGradientArgs *args)
{
    constexpr int WAVES = 8; /* so that the last, partly filled one costs little */
    if (!tensor_count(args->sink.sums) || !args->x.rows)
        return;
    if (args->x.dtype == DTYPE_BF16) {
        CublasProduct product = {args->sink.sums, args->d_out, args->x, true, false, true};
        cublas_multiply(gpu_of(backend), &product);
        return;
    }
    int64_t tiles = divide_up(args->sink.sums.rows, TILE) * divide_up(args->sink.sums.columns, TILE);
    int64_t layers = min_i64(block_count(args->x), divide_up(WAVES * resident_blocks(backend), tiles));
    LAUNCH(backend, tiles_sum_tokens, Launch{tiles, layers, THREADS, sizeof(Shared)}, *args,
           are_aligned(args->d_out, args->x));
}
