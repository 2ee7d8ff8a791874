/* Grouped products of bf16 rows with int8 or FP8 weights, which are read in their own bytes. */
#include "kernels/cuda/matmul_fast.cuh"
#include "kernels/cuda/mma_tiles.cuh"
#include "kernels/cuda/partials.cuh"

template <int ROWS> using PanelTiling = Tiling<ROWS, FLASH_WARPS * PANEL_ROWS, SCALE_COLUMNS, FLASH_WARPS>;

template <typename Stored, int ROWS, bool ALIGNED>
using PanelStages = Stages<PanelTiling<ROWS>, Slab<ROWS, SCALE_COLUMNS, true, ALIGNED>, PanelSlab<Stored>>;

/* Stages start where groups of scales do. A split takes `split_terms` of the terms, and has rows of its own in `out`.
 */
template <typename Stored, int ROWS, bool ALIGNED>
KERNEL(FLASH_THREADS, 2)
quantized_shifts_multiply(BY_VALUE ExpertMatmulArgs args, int splits, int split_terms)
{
    using Own = PanelStages<Stored, ROWS, ALIGNED>;
    Shift shift = product_shift_find<ROWS>(args, (int)blockIdx.x / splits);
    if (shift.first >= shift.end)
        return;
    int split = (int)blockIdx.x % splits;
    Tensor stack = panels_typed<Stored>(args.stack);
    int first_term = split * split_terms - stack.scale_phase;
    int terms = (int)min_i64(args.a.columns, first_term + split_terms);
    int first_column = (int)blockIdx.y * PanelTiling<ROWS>::COLUMNS;
    int lead = (int)tensor_lead(stack);
    Window a = {element<Bf16>(args.a, shift.first), (int)args.a.stride, shift.end - shift.first, terms};
    PanelWindow b = {
        .corner = reinterpret_cast<const uint8_t *>(
            panel_element<Stored>(stack, stack_rows(&args, shift.expert).first + first_column, -lead)),
        .panel_bytes = (lead + (int)stack.stride) * PANEL_ROWS,
        .lead = lead,
        .vectors = (int)args.out.columns - first_column,
        .terms = terms,
        .phase = stack.scale_phase,
    };
    typename Own::Sums sums = {};
    shared_memory<Own>().run(sums, a, b, first_term);
    const Tensor &out = args.out;
    int64_t row = split * out.rows + shift.first;
    if (out.dtype == DTYPE_BF16)
        Own::template sums_store<1>(sums, element<Bf16>(out, row, first_column), out.stride, a.vectors, b.vectors);
    else
        Own::template sums_store<1>(sums, element<float>(out, row, first_column), out.stride, a.vectors, b.vectors);
}

/* Few rows make too few tiles to keep the memory busy, so their terms are split among blocks (split-K). */
template <typename Stored, int ROWS, bool ALIGNED> static void shifts_launch(Backend *backend, ExpertMatmulArgs args)
{
    constexpr int BLOCKS_ON_A_PROCESSOR = 3;
    constexpr int LEAST_STAGES = 2;
    Launch launch = {product_shift_count<ROWS>(args), divide_up(args.out.columns, PanelTiling<ROWS>::COLUMNS),
                     FLASH_THREADS, sizeof(PanelStages<Stored, ROWS, ALIGNED>)};
    Tensor out = args.out;
    int64_t stages = divide_up(args.stack.scale_phase + args.a.columns, SCALE_COLUMNS);
    int64_t wanted = (int64_t)BLOCKS_ON_A_PROCESSOR * gpu_of(backend)->processors / (launch.blocks * launch.layers);
    int64_t most =
        max_i64(1, min_i64(wanted, min_i64(stages / LEAST_STAGES, partials_room(backend, tensor_count(out)))));
    int64_t split_stages = divide_up(stages, most);
    int64_t splits = divide_up(stages, split_stages);
    if (splits > 1)
        args.out = partials_in_scratch(backend, out, 0);
    launch.blocks *= splits;
    LAUNCH(backend, (quantized_shifts_multiply<Stored, ROWS, ALIGNED>), launch, args, (int)splits,
           (int)split_stages * SCALE_COLUMNS);
    const Tensor &bounds = args.groups.bounds;
    if (splits > 1)
        partials_sum(backend, out, args.out, splits, tensor_rows(bounds, {bounds.rows - 1, 1}));
}

template <typename Stored> static void tiling_choose(Backend *backend, const ExpertMatmulArgs &args)
{
    int64_t rows = divide_up(args.out.rows, args.groups.experts);
    if (!are_in_chunks(args.a) || args.stack.scale_phase % 8)
        shifts_launch<Stored, 64, false>(backend, args);
    else if (rows <= 16)
        shifts_launch<Stored, 16, true>(backend, args);
    else if (rows <= 64)
        shifts_launch<Stored, 64, true>(backend, args);
    else
        shifts_launch<Stored, 128, true>(backend, args);
}

void grouped_multiply_quantized(Backend *backend, const ExpertMatmulArgs &args)
{
    ASSERT(args.b_transposed && tensor_lead(args.stack));
    (args.stack.dtype == DTYPE_FP8 ? tiling_choose<Fp8> : tiling_choose<int8_t>)(backend, args);
}
