/* Matrix products. Exact ones run in tiles here. */
#include <bit>

#include "kernels/cuda/decode.cuh"
#include "kernels/cuda/matmul_fast.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/tree.cuh"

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
    Runs runs = runs_of(args.inner);
    bool aligned = are_aligned(args.a, args.b);
    for (int part = 0; part < runs.parts; part++)
        for (int leaf = 0; leaf < runs.tree.leaves; leaf++)
            aligned &= runs.bounds[part][leaf] % 4 == 0;
    auto kernel = args.b_transposed ? tiles_multiply<Feeder<true>> : tiles_multiply<Feeder<false>>;
    if (args.b.in_panels)
        stored_type_choose(args.b, [&]<typename T>(T) { kernel = tiles_multiply<Feeder<false, T>>; });
    int levels = (int)std::bit_width((unsigned)runs.tree.leaves - 1);
    int64_t most_tiles = levels ? resident_blocks(backend) * (TREE_LEVELS / levels) : UINT16_MAX;
    int64_t across = min_i64(most_tiles, ceil_div(args.out.columns, TILE));
    int64_t down = most_tiles / across;
    for (int64_t row = 0; row < args.out.rows; row += down * TILE) {
        for (int64_t column = 0; column < args.out.columns; column += across * TILE) {
            Launch launch = {.blocks = min_i64(across, ceil_div(args.out.columns - column, TILE)),
                             .layers = min_i64(down, ceil_div(args.out.rows - row, TILE)),
                             .threads = THREADS,
                             .shared_bytes = sizeof(Shared)};
            Round round = {{(int)row, (int)column}, levels, reinterpret_cast<Quad *>(backend->scratch)};
            kernel_launch(backend, "launching tiles_multiply", kernel, launch, args, runs, round, aligned);
        }
    }
}

void cuda_matmul(Backend *backend, const MatmulArgs *args)
{
    if (tensor_numel(args->out) && args->a.dtype == DTYPE_BF16)
        fast_multiply(backend, {.out = args->out, .a = args->a, .b = args->b, .b_transposed = args->b_transposed});
    else if (tensor_numel(args->out) && !decode_multiply(backend, *args))
        exact_multiply(backend, *args);
}

/* The grid's layers share out the blocks of tokens. */
static KERNEL(THREADS, PRODUCT_BLOCKS_ON_A_PROCESSOR) tiles_sum_tokens(BY_VALUE WeightGradientArgs args, bool aligned)
{
    const GradientAccumulator &sink = args.accumulator;
    int across = (int)ceil_div(sink.sums.columns, TILE);
    Corner corner = {(int)blockIdx.x / across * TILE, (int)blockIdx.x % across * TILE};
    Feeder<false> a = {args.d_out, corner.row, aligned};
    Feeder<false> b = {args.x, corner.column, aligned};
    for (int index = (int)blockIdx.y, count = (int)gradient_block_count(args.x); index < count;
         index += (int)gridDim.y) {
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
    if (!tensor_numel(args->accumulator.sums) || !args->x.rows)
        return;
    if (args->x.dtype == DTYPE_BF16) {
        fast_multiply(backend, {.out = args->accumulator.sums,
                                .a = args->d_out,
                                .b = args->x,
                                .a_transposed = true,
                                .accumulates = !args->overwrites});
        return;
    }
    int64_t tiles = ceil_div(args->accumulator.sums.rows, TILE) * ceil_div(args->accumulator.sums.columns, TILE);
    int64_t layers = min_i64(gradient_block_count(args->x), ceil_div(WAVES * resident_blocks(backend), tiles));
    LAUNCH(backend, tiles_sum_tokens,
           Launch{.blocks = tiles, .layers = layers, .threads = THREADS, .shared_bytes = sizeof(Shared)}, *args,
           are_aligned(args->d_out, args->x));
}
