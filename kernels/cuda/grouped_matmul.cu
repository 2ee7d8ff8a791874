/* Grouped products with bf16 weights, and their weights' gradients. */
#include "kernels/cuda/matmul_fast.cuh"
#include "kernels/cuda/mma_tiles.cuh"

using Wide = Tiling<128, 128, 64, 2>;
using Thin = Tiling<16, 64, 256, 4>; /* for decoding, which needs many blocks with many weights on their way */

template <typename Shape, bool A_ALONG_TERMS, bool B_ALONG_TERMS, bool ALIGNED>
using Bf16Stages = Stages<Shape, Slab<Shape::ROWS, Shape::TERMS, A_ALONG_TERMS, ALIGNED>,
                          Slab<Shape::COLUMNS, Shape::TERMS, B_ALONG_TERMS, ALIGNED>>;

template <typename Shape, bool B_TRANSPOSED, bool ALIGNED>
KERNEL(FLASH_THREADS, 2)
narrow_shifts_multiply(BY_VALUE GroupedMatmulArgs args)
{
    using Own = Bf16Stages<Shape, true, B_TRANSPOSED, ALIGNED>;
    constexpr int N = ALIGNED ? 2 : 1;
    Shift shift = product_shift_find<Shape::ROWS>(args, (int)blockIdx.x);
    if (shift.first >= shift.end)
        return;
    int terms = (int)args.a.columns;
    int first_column = (int)blockIdx.y * Shape::COLUMNS;
    int64_t first_weight = stack_rows(&args, shift.expert).first;
    Window a = {.corner = element<Bf16>(args.a, shift.first),
                .stride = (int)args.a.stride,
                .vectors = shift.end - shift.first,
                .terms = terms};
    Window b = {.corner = B_TRANSPOSED ? element<Bf16>(args.expert_weights, first_weight + first_column)
                                       : element<Bf16>(args.expert_weights, first_weight, first_column),
                .stride = (int)args.expert_weights.stride,
                .vectors = (int)args.out.columns - first_column,
                .terms = terms};
    typename Shape::Sums sums = {};
    shared_memory<Own>().run(sums, a, b, 0);
    const Tensor &out = args.out;
    if (out.dtype == DTYPE_BF16)
        Own::template sums_store<N>(sums, element<Bf16>(out, shift.first, first_column), out.stride, a.vectors,
                                    b.vectors);
    else
        Own::template sums_store<N>(sums, element<float>(out, shift.first, first_column), out.stride, a.vectors,
                                    b.vectors);
}

template <typename Shape, bool B_TRANSPOSED> static void shifts_launch(Backend *backend, const GroupedMatmulArgs &args)
{
    auto kernel = are_in_chunks(args.out, args.a, args.expert_weights)
                      ? narrow_shifts_multiply<Shape, B_TRANSPOSED, true>
                      : narrow_shifts_multiply<Shape, B_TRANSPOSED, false>;
    Launch launch = {product_shift_count<Shape::ROWS>(args), ceil_div(args.out.columns, Shape::COLUMNS), FLASH_THREADS,
                     sizeof(Bf16Stages<Shape, true, B_TRANSPOSED, true>)};
    kernel_launch(backend, "launching narrow_shifts_multiply", kernel, launch, args);
}

void grouped_multiply(Backend *backend, const GroupedMatmulArgs &args)
{
    if (!args.b_transposed)
        shifts_launch<Wide, false>(backend, args);
    else if (args.out.rows <= Thin::ROWS * args.groups.experts)
        shifts_launch<Thin, true>(backend, args);
    else
        shifts_launch<Wide, true>(backend, args);
}

/* The grid's layers are the experts. The chains start from the sums so far, so that all loads of those are under way at
 * once, and the end only stores. One thread has each sum, so there is nothing to order. */
template <bool ALIGNED> KERNEL(FLASH_THREADS, 2) narrow_groups_sum_tokens(BY_VALUE GroupedWeightGradientArgs args)
{
    using Own = Bf16Stages<Wide, false, false, ALIGNED>;
    constexpr int N = ALIGNED ? 2 : 1;
    Range rows = args.groups.offsets.data ? group_rows(&args.groups, blockIdx.y) : Range{0, args.x.rows};
    if (!rows.count && !args.overwrites)
        return;
    int across = (int)ceil_div(args.x.columns, Wide::COLUMNS);
    int first_row = (int)blockIdx.x / across * Wide::ROWS;
    int first_column = (int)blockIdx.x % across * Wide::COLUMNS;
    Window a = {.corner = element<Bf16>(args.d_out, rows.first, first_row),
                .stride = (int)args.d_out.stride,
                .vectors = (int)args.d_out.columns - first_row,
                .terms = (int)rows.count};
    Window b = {.corner = element<Bf16>(args.x, rows.first, first_column),
                .stride = (int)args.x.stride,
                .vectors = (int)args.x.columns - first_column,
                .terms = (int)rows.count};
    float *corner = element<float>(args.accumulator.sums, blockIdx.y * args.d_out.columns + first_row, first_column);
    Wide::Sums sums = {};
    if (!args.overwrites)
        Own::template sums_load<N>(sums, corner, args.accumulator.sums.stride, a.vectors, b.vectors);
    shared_memory<Own>().run(sums, a, b, 0);
    Own::template sums_store<N>(sums, corner, args.accumulator.sums.stride, a.vectors, b.vectors);
}

void grouped_sum_tokens(Backend *backend, const GroupedWeightGradientArgs &args)
{
    auto kernel = are_in_chunks(args.accumulator.sums, args.d_out, args.x) ? narrow_groups_sum_tokens<true>
                                                                           : narrow_groups_sum_tokens<false>;
    Launch launch = {.blocks = ceil_div(args.d_out.columns, Wide::ROWS) * ceil_div(args.x.columns, Wide::COLUMNS),
                     .layers = args.groups.experts,
                     .threads = FLASH_THREADS,
                     .shared_bytes = sizeof(Bf16Stages<Wide, false, false, true>)};
    kernel_launch(backend, "launching narrow_groups_sum_tokens", kernel, launch, args);
}
