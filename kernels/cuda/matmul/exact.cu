/* The dense matmuls of exact numerics, and their weight gradients, in tiles of 128 x 128. */
#include <bit>

#include "kernels/cuda/common/leaf_tree.cuh"
#include "kernels/cuda/matmul/exact.cuh"
#include "kernels/cuda/matmul/fp32_tiles.cuh"

/* These are one launch's tiles, and the memory where the sums of their finished subtrees wait: `levels` tiles for
 * each block. */
struct TileBatch {
    Corner first;
    int levels;
    Quad *waiting;

    /* A thread's 16 quads lie THREADS apart. */
    DEVICE Quad *waiting_at(int level) const
    {
        int block = (int)(blockIdx.y * gridDim.x + blockIdx.x);
        return waiting + ((block * levels + level) * 16 * THREADS + thread_id_unhoisted());
    }
};

template <typename RightLoader>
KERNEL(THREADS, MATMUL_BLOCKS_PER_SM)
matmul_exact_kernel(BY_VALUE MatmulArgs args, BY_VALUE LeafRuns runs, BY_VALUE TileBatch batch, bool aligned)
{
    Corner corner = {batch.first.row + (int)blockIdx.y * TILE, batch.first.column + (int)blockIdx.x * TILE};
    OperandLoader<true> a = {args.a, corner.row, aligned};
    RightLoader b = {args.b, corner.column, aligned};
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
            const Quad *lefts = batch.waiting_at(waiting - 1);
            FOR_EACH (i, 16) {
                Quad left = global_load(lefts + i * THREADS);
                FOR_EACH (j, 4)
                    sums.at[i / 2][i % 2].at[j] += left.at[j];
            }
        }
        Quad *saved = batch.waiting_at(waiting);
        if (leaf < runs.tree.leaves - 1)
            FOR_EACH (i, 16)
                global_store(saved + i * THREADS, sums.at[i / 2][i % 2]);
    }
    tile_epilogue(sums, corner, args.out, [&](int row, int column, float sum) {
        result_store(element<float>(args.out, row, column), sum, args.accumulates);
    });
}

static int64_t resident_blocks(const Backend *backend)
{
    return (int64_t)gpu_of(backend)->sm_count * MATMUL_BLOCKS_PER_SM;
}

/* It takes as many launches as the size of the scratch memory makes necessary. */
void exact_matmul(Backend *backend, const MatmulArgs &args)
{
    LeafRuns runs = leaf_runs_create(args.inner);
    bool aligned = are_aligned(args.a, args.b);
    for (int part = 0; part < runs.parts; part++)
        for (int leaf = 0; leaf < runs.tree.leaves; leaf++)
            aligned &= runs.bounds[part][leaf] % 4 == 0;
    auto kernel =
        args.b_transposed ? matmul_exact_kernel<OperandLoader<true>> : matmul_exact_kernel<OperandLoader<false>>;
    if (args.b.in_panels)
        dispatch_stored_type(args.b, [&]<typename T>(T) {
            kernel = args.b_transposed ? matmul_exact_kernel<OperandLoader<false, T>>
                                       : matmul_exact_kernel<PanelRowsLoader<T>>;
        });
    int levels = (int)std::bit_width((unsigned)runs.tree.leaves - 1);
    int64_t max_tiles = levels ? resident_blocks(backend) * (TREE_LEVELS / levels) : UINT16_MAX;
    int64_t across = min_i64(max_tiles, ceil_div(args.out.columns, TILE));
    int64_t down = max_tiles / across;
    for (int64_t row = 0; row < args.out.rows; row += down * TILE) {
        for (int64_t column = 0; column < args.out.columns; column += across * TILE) {
            Launch launch = {.blocks = min_i64(across, ceil_div(args.out.columns - column, TILE)),
                             .grid_y = min_i64(down, ceil_div(args.out.rows - row, TILE)),
                             .threads = THREADS,
                             .shared_bytes = sizeof(Fp32Tiles)};
            TileBatch batch = {{(int)row, (int)column}, levels, reinterpret_cast<Quad *>(backend->scratch)};
            kernel_launch(backend, "launching matmul_exact_kernel", kernel, launch, args, runs, batch, aligned);
        }
    }
}

/* blockIdx.y strides over the gradient blocks of tokens. */
static KERNEL(THREADS, MATMUL_BLOCKS_PER_SM)
    weight_gradient_exact_kernel(BY_VALUE WeightGradientArgs args, bool aligned)
{
    const GradientAccumulator &accumulator = args.accumulator;
    int across = (int)ceil_div(accumulator.sums.columns, TILE);
    Corner corner = {(int)blockIdx.x / across * TILE, (int)blockIdx.x % across * TILE};
    OperandLoader<false> a = {args.d_out, corner.row, aligned};
    OperandLoader<false> b = {args.x, corner.column, aligned};
    for (int index = (int)blockIdx.y, count = (int)gradient_block_count(args.x); index < count;
         index += (int)gridDim.y) {
        Range block = gradient_block_by_index(args.x, index);
        Sums sums = {};
        chains_advance(sums, a, b, (int)block.first, (int)range_end(block));
        tile_epilogue(sums, corner, accumulator.sums, [&](int row, int column, float chain) {
            accumulator_add_atomic(accumulator, row * accumulator.sums.stride + column, chain);
        });
    }
}

void exact_weight_gradient(Backend *backend, const WeightGradientArgs &args)
{
    constexpr int WAVES = 8; /* so that the last, partly filled one costs little */
    int64_t tiles = ceil_div(args.accumulator.sums.rows, TILE) * ceil_div(args.accumulator.sums.columns, TILE);
    Launch launch = {
        .blocks = tiles,
        .grid_y = min_i64(gradient_block_count(args.x), ceil_div(WAVES * resident_blocks(backend), tiles)),
        .shared_bytes = sizeof(Fp32Tiles),
    };
    LAUNCH(backend, weight_gradient_exact_kernel, launch, args, are_aligned(args.d_out, args.x));
}
