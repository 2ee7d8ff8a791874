/* The grouped matmuls of exact numerics, in the tiles of the dense ones. A tile may read on into the next expert's
 * rows or weights, but stores only its own results. */

#include "kernels/cuda/matmul/exact.cuh"
#include "kernels/cuda/matmul/expert_tiles.cuh"
#include "kernels/cuda/matmul/fp32_tiles.cuh"

/* This loads expert weights whose rows are K. An expert's matrix starts `first_row` rows down. */
template <typename Loader> struct ExpertOperandLoader : Loader {
    int first_row;

    DEVICE Quad fetch(int start, int end, float fill) const
    {
        return Loader::fetch(start + first_row, end + first_row, fill);
    }
};

/* Neighbouring blocks take the same columns for neighbouring tiles of rows, and so share an expert's weights in
 * cache. */
template <typename RightLoader, bool B_TRANSPOSED>
KERNEL(THREADS, MATMUL_BLOCKS_PER_SM)
grouped_matmul_exact_kernel(BY_VALUE GroupedMatmulArgs args, bool aligned)
{
    ExpertTile rows_tile = expert_tile_find<TILE>(args, (int)blockIdx.x);
    if (rows_tile.first >= rows_tile.end)
        return;
    Corner corner = {rows_tile.first, (int)blockIdx.y * TILE};
    int first_weight = (int)expert_weight_rows(&args, rows_tile.expert).first;
    OperandLoader<true> a = {args.a, corner.row, aligned};
    Sums sums = {};
    if constexpr (B_TRANSPOSED) {
        RightLoader b = {args.expert_weights, first_weight + corner.column, aligned};
        chains_advance(sums, a, b, 0, (int)args.a.columns);
    } else {
        /* An expert starts on a panel, which is always aligned. */
        bool b_aligned = aligned || !std::is_same_v<RightLoader, OperandLoader<false>>;
        ExpertOperandLoader<RightLoader> b = {{args.expert_weights, corner.column, b_aligned}, first_weight};
        chains_advance(sums, a, b, 0, (int)args.a.columns);
    }
    tile_epilogue(sums, corner, args.out, [&](int row, int column, float sum) {
        if (row < rows_tile.end)
            result_store(element<float>(args.out, row, column), sum, args.accumulates);
    });
}

/* blockIdx.y is the expert. */
static KERNEL(THREADS, MATMUL_BLOCKS_PER_SM)
    grouped_weight_gradient_exact_kernel(BY_VALUE GroupedWeightGradientArgs args, bool aligned)
{
    const GradientAccumulator &accumulator = args.accumulator;
    int across = (int)ceil_div(args.x.columns, TILE);
    Corner corner = {(int)blockIdx.x / across * TILE, (int)blockIdx.x % across * TILE};
    OperandLoader<false> a = {args.d_out, corner.row, aligned};
    OperandLoader<false> b = {args.x, corner.column, aligned};
    for (int block = 0; block < (int)args.groups.blocks; block++) {
        Range rows = expert_block_rows(&args.groups, blockIdx.y * args.groups.blocks + block, 1);
        if (!rows.count)
            continue;
        Sums sums = {};
        chains_advance(sums, a, b, (int)rows.first, (int)range_end(rows));
        tile_epilogue(sums, corner, accumulator.sums, [&](int row, int column, float chain) {
            if (row < args.d_out.columns)
                accumulator_add_atomic(
                    accumulator, (blockIdx.y * args.d_out.columns + row) * accumulator.sums.stride + column, chain);
        });
    }
}

void grouped_matmul_exact(Backend *backend, const GroupedMatmulArgs &args)
{
    auto kernel = args.b_transposed ? grouped_matmul_exact_kernel<OperandLoader<true>, true>
                                    : grouped_matmul_exact_kernel<OperandLoader<false>, false>;
    if (args.expert_weights.in_panels)
        dispatch_stored_type(args.expert_weights, [&]<typename T>(T) {
            kernel = args.b_transposed ? grouped_matmul_exact_kernel<OperandLoader<false, T>, true>
                                       : grouped_matmul_exact_kernel<PanelRowsLoader<T>, false>;
        });
    Launch launch = {
        .blocks = expert_tile_count<TILE>(args),
        .grid_y = ceil_div(args.out.columns, TILE),
        .shared_bytes = sizeof(Fp32Tiles),
    };
    bool aligned = are_aligned(args.a, args.expert_weights);
    kernel_launch(backend, "launching grouped_matmul_exact_kernel", kernel, launch, args, aligned);
}

/* A thread takes one column of a tile's rows. */
static KERNEL(THREADS, 1) int8_scales_kernel(BY_VALUE GroupedMatmulArgs args)
{
    ExpertTile rows_tile = expert_tile_find<WARPS>(args, (int)blockIdx.x);
    int64_t column = (int64_t)blockIdx.y * THREADS + threadIdx.x;
    if (rows_tile.first >= rows_tile.end || column >= args.out.columns)
        return;
    int64_t weight_row = expert_weight_rows(&args, rows_tile.expert).first + column;
    float scale = load_one(panel_scale(args.expert_weights, weight_row, 0));
    for (int row = rows_tile.first; row < rows_tile.end; row++) {
        float *sum = element<float>(args.out, row, column);
        store_one(sum, load_one(sum) * scale);
    }
}

void grouped_int8_scales_apply(Backend *backend, const GroupedMatmulArgs &args)
{
    Launch launch = {expert_tile_count<WARPS>(args), ceil_div(args.out.columns, THREADS)};
    if (args.expert_weights.dtype == DTYPE_I8 && args.b_transposed)
        LAUNCH(backend, int8_scales_kernel, launch, args);
}

void grouped_weight_gradient_exact(Backend *backend, const GroupedWeightGradientArgs &args)
{
    Launch launch = {
        .blocks = ceil_div(args.d_out.columns, TILE) * ceil_div(args.x.columns, TILE),
        .grid_y = args.groups.experts,
        .shared_bytes = sizeof(Fp32Tiles),
    };
    LAUNCH(backend, grouped_weight_gradient_exact_kernel, launch, args, are_aligned(args.d_out, args.x));
}
