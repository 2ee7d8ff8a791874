/* The experts' exact products, in the tiles of the dense ones. A tile may read on into the next expert's rows or
 * weights, but delivers only its own results. */
#include "kernels/cuda/decode.cuh"
#include "kernels/cuda/groups.cuh"
#include "kernels/cuda/matmul_fast.cuh"
#include "kernels/cuda/tiles.cuh"

/* For a stack whose rows are the terms, of which an expert's start further down. */
struct LoweredFeeder : Feeder<false> {
    int lowered;

    DEVICE Quad fetch(int start, int end, float fill) const
    {
        return Feeder<false>::fetch(start + lowered, end + lowered, fill);
    }
};

/* Neighbouring blocks take the same columns for neighbouring shifts, and so share an expert's weights in cache. */
template <typename RightFeeder>
KERNEL(THREADS, PRODUCT_BLOCKS_ON_A_PROCESSOR)
shifts_multiply(BY_VALUE GroupedMatmulArgs args, bool aligned)
{
    Shift shift = shift_find<TILE>(args, (int)blockIdx.x);
    if (shift.first >= shift.end)
        return;
    Corner corner = {shift.first, (int)blockIdx.y * TILE};
    int first_weight = (int)stack_rows(&args, shift.expert).first;
    Feeder<true> a = {args.a, corner.row, aligned};
    Sums sums = {};
    if constexpr (std::is_same_v<RightFeeder, LoweredFeeder>)
        chains_advance(sums, a, LoweredFeeder{{args.expert_weights, corner.column, aligned}, first_weight}, 0,
                       (int)args.a.columns);
    else
        chains_advance(sums, a, RightFeeder{args.expert_weights, first_weight + corner.column, aligned}, 0,
                       (int)args.a.columns);
    sums_deliver(sums, corner, args.out, [&](int row, int column, float sum) {
        if (row < shift.end)
            store_one(element<float>(args.out, row, column), sum);
    });
}

void cuda_expert_matmul(Backend *backend, const GroupedMatmulArgs *args)
{
    if (args->a.dtype == DTYPE_BF16) {
        (args->expert_weights.in_panels ? grouped_multiply_quantized : grouped_multiply)(backend, *args);
        return;
    }
    if (decode_multiply_experts(backend, *args))
        return;
    auto kernel = args->b_transposed ? shifts_multiply<Feeder<true>> : shifts_multiply<LoweredFeeder>;
    if (args->expert_weights.in_panels)
        stored_type_choose(args->expert_weights, [&]<typename T>(T) { kernel = shifts_multiply<Feeder<false, T>>; });
    Launch launch = {.blocks = shift_count<TILE>(*args),
                     .layers = ceil_div(args->out.columns, TILE),
                     .threads = THREADS,
                     .shared_bytes = sizeof(Shared)};
    kernel_launch(backend, "launching shifts_multiply", kernel, launch, *args,
                  are_aligned(args->a, args->expert_weights));
}

/* The grid's layers are the experts. */
static KERNEL(THREADS, PRODUCT_BLOCKS_ON_A_PROCESSOR)
    groups_sum_tokens(BY_VALUE GroupedWeightGradientArgs args, bool aligned)
{
    const GradientAccumulator &sink = args.accumulator;
    int across = (int)ceil_div(args.x.columns, TILE);
    Corner corner = {(int)blockIdx.x / across * TILE, (int)blockIdx.x % across * TILE};
    Feeder<false> a = {args.d_out, corner.row, aligned};
    Feeder<false> b = {args.x, corner.column, aligned};
    for (int block = 0; block < (int)args.groups.blocks; block++) {
        Range rows = groups_span(&args.groups, blockIdx.y * args.groups.blocks + block, 1);
        if (!rows.count)
            continue;
        Sums sums = {};
        chains_advance(sums, a, b, (int)rows.first, (int)range_end(rows));
        sums_deliver(sums, corner, sink.sums, [&](int row, int column, float chain) {
            if (row < args.d_out.columns)
                sink_give(sink, (blockIdx.y * args.d_out.columns + row) * sink.sums.stride + column, chain);
        });
    }
}

void cuda_expert_gradient(Backend *backend, const GroupedWeightGradientArgs *args)
{
    if (args->x.dtype == DTYPE_BF16) {
        grouped_sum_tokens(backend, *args);
        return;
    }
    int64_t tiles = ceil_div(args->d_out.columns, TILE) * ceil_div(args->x.columns, TILE);
    LAUNCH(backend, groups_sum_tokens,
           Launch{.blocks = tiles, .layers = args->groups.experts, .threads = THREADS, .shared_bytes = sizeof(Shared)},
           *args, are_aligned(args->d_out, args->x));
}
