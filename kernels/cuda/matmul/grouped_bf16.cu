/* Grouped matmuls (grouped GEMM) with bf16 weights, and their weight gradients. An input gradient also takes int8 and
 * FP8 weights, which become bf16 on their way into shared memory. */
#include "kernels/cuda/matmul/fast.cuh"
#include "kernels/cuda/matmul/mma_tiles.cuh"

using Wide = Tiling<128, 128, 64, 2>;
using Thin = Tiling<16, 64, 256, 4>; /* for decoding, which needs many blocks with many loads in flight */

template <typename Shape, bool A_K_MAJOR, bool B_K_MAJOR, bool ALIGNED>
using Bf16Pipeline = Pipeline<Shape, OperandTile<Shape::ROWS, Shape::TILE_K, A_K_MAJOR, ALIGNED>,
                              OperandTile<Shape::COLUMNS, Shape::TILE_K, B_K_MAJOR, ALIGNED>>;

/* Chains that accumulate start from `out`, so all loads of it are in flight at once, and the end only stores. */
template <typename Shape, bool B_TRANSPOSED, bool ALIGNED>
KERNEL(MMA_THREADS, 2)
grouped_matmul_bf16_kernel(BY_VALUE GroupedMatmulArgs args)
{
    using Mainloop = Bf16Pipeline<Shape, true, B_TRANSPOSED, ALIGNED>;
    constexpr int N = ALIGNED ? 2 : 1;
    ExpertTile rows_tile = row_tile_find<Shape::ROWS>(args, (int)blockIdx.x);
    if (rows_tile.first >= rows_tile.end)
        return;
    int k_size = (int)args.a.columns;
    int first_column = (int)blockIdx.y * Shape::COLUMNS;
    int64_t first_weight = expert_weight_rows(&args, rows_tile.expert).first;
    OperandView a = {.corner = element<Bf16>(args.a, rows_tile.first),
                     .stride = (int)args.a.stride,
                     .vectors = rows_tile.end - rows_tile.first,
                     .k_size = k_size};
    OperandView b = {.corner = B_TRANSPOSED ? element<Bf16>(args.expert_weights, first_weight + first_column)
                                            : element<Bf16>(args.expert_weights, first_weight, first_column),
                     .stride = (int)args.expert_weights.stride,
                     .vectors = (int)args.out.columns - first_column,
                     .k_size = k_size};
    const Tensor &out = args.out;
    auto with_corner = [&](auto use) {
        if (out.dtype == DTYPE_BF16)
            use(element<Bf16>(out, rows_tile.first, first_column));
        else
            use(element<float>(out, rows_tile.first, first_column));
    };
    typename Shape::Sums sums = {};
    if (args.accumulates)
        with_corner(
            [&](auto *corner) { Mainloop::template sums_load<N>(sums, corner, out.stride, a.vectors, b.vectors); });
    shared_memory<Mainloop>().run(sums, a, b, 0);
    with_corner(
        [&](auto *corner) { Mainloop::template sums_store<N>(sums, corner, out.stride, a.vectors, b.vectors); });
}

/* A block reads this much of weights in panels whose rows are K: so many vectors (columns) of `k_size` rows. */
struct PanelRowsView {
    const Tensor &weights;
    int first_row, first_column, vectors, k_size;
};

/* A scale belongs to one k, and so cannot wait for the sums. */
template <typename Stored> struct DequantizedTile : OperandTile<Wide::COLUMNS, Wide::TILE_K, true, true> {
    DEVICE void fill(const PanelRowsView &view, int first_k)
    {
        int thread = thread_id_unhoisted();
        int index = thread % CHUNKS;
        int k = first_k + index * 8;
        ROLLED
        for (int vector = thread / CHUNKS; vector < ROWS; vector += MMA_THREADS / CHUNKS) {
            int count = vector < view.vectors ? view.k_size - k : 0;
            Floats<8> values = {};
            if (count > 0)
                values = panel_load_values<8, Stored>(view.weights, (unsigned)(view.first_row + k),
                                                      (unsigned)(view.first_column + vector));
            Pack<uint32_t, 4> pairs;
            FOR_EACH (i, 4)
                pairs.at[i] =
                    bf16_pair(2 * i < count ? values.at[2 * i] : 0.0f, 2 * i + 1 < count ? values.at[2 * i + 1] : 0.0f);
            *static_cast<Pack<uint32_t, 4> *>(tile_memory.chunk(vector, index)) = pairs;
        }
    }
};

template <typename Stored, bool ALIGNED>
using DequantizingPipeline =
    Pipeline<Wide, OperandTile<Wide::ROWS, Wide::TILE_K, true, ALIGNED>, DequantizedTile<Stored>>;

template <typename Stored, bool ALIGNED>
KERNEL(MMA_THREADS, 2)
grouped_matmul_dequantizing_kernel(BY_VALUE GroupedMatmulArgs args)
{
    using Mainloop = DequantizingPipeline<Stored, ALIGNED>;
    ExpertTile rows_tile = row_tile_find<Wide::ROWS>(args, (int)blockIdx.x);
    if (rows_tile.first >= rows_tile.end)
        return;
    int first_column = (int)blockIdx.y * Wide::COLUMNS;
    OperandView a = {.corner = element<Bf16>(args.a, rows_tile.first),
                     .stride = (int)args.a.stride,
                     .vectors = rows_tile.end - rows_tile.first,
                     .k_size = (int)args.a.columns};
    PanelRowsView b = {.weights = args.expert_weights,
                       .first_row = (int)expert_weight_rows(&args, rows_tile.expert).first,
                       .first_column = first_column,
                       .vectors = (int)args.out.columns - first_column,
                       .k_size = a.k_size};
    Wide::Sums sums = {};
    shared_memory<Mainloop>().run(sums, a, b, 0);
    Bf16 *corner = element<Bf16>(args.out, rows_tile.first, first_column);
    Mainloop::template sums_store<ALIGNED ? 2 : 1>(sums, corner, args.out.stride, a.vectors, b.vectors);
}

template <typename Stored> static void dequantizing_tiles_launch(Backend *backend, const GroupedMatmulArgs &args)
{
    ASSERT(args.out.dtype == DTYPE_BF16);
    auto kernel = are_in_chunks(args.out, args.a) ? grouped_matmul_dequantizing_kernel<Stored, true>
                                                  : grouped_matmul_dequantizing_kernel<Stored, false>;
    Launch launch = {
        .blocks = row_tile_count<Wide::ROWS>(args),
        .grid_y = ceil_div(args.out.columns, Wide::COLUMNS),
        .threads = MMA_THREADS,
        .shared_bytes = sizeof(DequantizingPipeline<Stored, true>),
    };
    kernel_launch(backend, "launching grouped_matmul_dequantizing_kernel", kernel, launch, args);
}

template <typename Shape, bool B_TRANSPOSED> static void tiles_launch(Backend *backend, const GroupedMatmulArgs &args)
{
    auto kernel = are_in_chunks(args.out, args.a, args.expert_weights)
                      ? grouped_matmul_bf16_kernel<Shape, B_TRANSPOSED, true>
                      : grouped_matmul_bf16_kernel<Shape, B_TRANSPOSED, false>;
    Launch launch = {
        .blocks = row_tile_count<Shape::ROWS>(args),
        .grid_y = ceil_div(args.out.columns, Shape::COLUMNS),
        .threads = MMA_THREADS,
        .shared_bytes = sizeof(Bf16Pipeline<Shape, true, B_TRANSPOSED, true>),
    };
    kernel_launch(backend, "launching grouped_matmul_bf16_kernel", kernel, launch, args);
}

void grouped_matmul_fast(Backend *backend, const GroupedMatmulArgs &args)
{
    DType dtype = args.expert_weights.dtype;
    if (args.expert_weights.in_panels && args.b_transposed)
        grouped_matmul_quantized(backend, args);
    else if (dtype == DTYPE_FP8)
        dequantizing_tiles_launch<Fp8>(backend, args);
    else if (dtype == DTYPE_I8)
        dequantizing_tiles_launch<int8_t>(backend, args);
    else if (!args.b_transposed)
        tiles_launch<Wide, false>(backend, args);
    else if (args.out.rows <= Thin::ROWS * args.groups.experts)
        tiles_launch<Thin, true>(backend, args);
    else
        tiles_launch<Wide, true>(backend, args);
}

/* blockIdx.y is the expert. These chains too start from the sums so far. One thread has each sum, so there is nothing
 * to order. */
template <bool ALIGNED>
KERNEL(MMA_THREADS, 2)
grouped_weight_gradient_bf16_kernel(BY_VALUE GroupedWeightGradientArgs args)
{
    using Mainloop = Bf16Pipeline<Wide, false, false, ALIGNED>;
    constexpr int N = ALIGNED ? 2 : 1;
    Range rows = args.groups.offsets.data ? expert_rows(&args.groups, blockIdx.y) : Range{0, args.x.rows};
    if (!rows.count && !args.overwrites)
        return;
    int across = (int)ceil_div(args.x.columns, Wide::COLUMNS);
    int first_row = (int)blockIdx.x / across * Wide::ROWS;
    int first_column = (int)blockIdx.x % across * Wide::COLUMNS;
    OperandView a = {.corner = element<Bf16>(args.d_out, rows.first, first_row),
                     .stride = (int)args.d_out.stride,
                     .vectors = (int)args.d_out.columns - first_row,
                     .k_size = (int)rows.count};
    OperandView b = {.corner = element<Bf16>(args.x, rows.first, first_column),
                     .stride = (int)args.x.stride,
                     .vectors = (int)args.x.columns - first_column,
                     .k_size = (int)rows.count};
    float *corner = element<float>(args.accumulator.sums, blockIdx.y * args.d_out.columns + first_row, first_column);
    Wide::Sums sums = {};
    if (!args.overwrites)
        Mainloop::template sums_load<N>(sums, corner, args.accumulator.sums.stride, a.vectors, b.vectors);
    shared_memory<Mainloop>().run(sums, a, b, 0);
    Mainloop::template sums_store<N>(sums, corner, args.accumulator.sums.stride, a.vectors, b.vectors);
}

void grouped_weight_gradient_bf16(Backend *backend, const GroupedWeightGradientArgs &args)
{
    auto kernel = are_in_chunks(args.accumulator.sums, args.d_out, args.x) ? grouped_weight_gradient_bf16_kernel<true>
                                                                           : grouped_weight_gradient_bf16_kernel<false>;
    Launch launch = {.blocks = ceil_div(args.d_out.columns, Wide::ROWS) * ceil_div(args.x.columns, Wide::COLUMNS),
                     .grid_y = args.groups.experts,
                     .threads = MMA_THREADS,
                     .shared_bytes = sizeof(Bf16Pipeline<Wide, false, false, true>)};
    kernel_launch(backend, "launching grouped_weight_gradient_bf16_kernel", kernel, launch, args);
}
