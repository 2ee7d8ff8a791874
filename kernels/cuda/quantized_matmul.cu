/* Grouped products of bf16 rows with int8 or FP8 weights, which are read in their own bytes. */
#include "kernels/cuda/matmul_fast.cuh"
#include "kernels/cuda/mma_tiles.cuh"
#include "kernels/cuda/partials.cuh"

/* What a block reads of the weights, from the tile's first panel on. */
struct PanelWindow {
    const uint8_t *corner; /* at the panel's scales */
    int panel_bytes, lead; /* the lead is the room of a row's scales */
    int vectors, terms, phase;
};

/* The weights stay in their bytes until they are in a warp's registers, and bf16 holds every code exactly. A warp has
 * one panel, and a stage one group of scales. */
template <typename Stored> struct alignas(128) PanelSlab {
    static constexpr int TERMS = SCALE_GROUP_COLUMNS;
    static constexpr bool SCALED = true;
    /* Every other four terms swap their halves, so that ldmatrix finds its 8 rows in 8 different banks. */
    Pack<uint32_t, 4> codes[FLASH_WARPS][TERMS][2];
    Floats<4> scales[FLASH_WARPS][PANEL_ROWS / 4];

    DEVICE void *half_at(int term, int half)
    {
        return &codes[warp_index()][term][half ^ (term / 4 % 2)];
    }

    DEVICE void fill(const PanelWindow &window, int first_term)
    {
        int lane = lane_index();
        bool has_panel = warp_index() * PANEL_ROWS < window.vectors;
        const uint8_t *panel = window.corner + (has_panel ? (int64_t)warp_index() * window.panel_bytes : 0);
        const uint8_t *from = panel + (int64_t)(window.lead + first_term) * PANEL_ROWS + lane * 16;
        FOR_EACH (turn, TERMS / 16) {
            int term = turn * 16 + lane / 2;
            bool present = has_panel && (unsigned)(first_term + term) < (unsigned)window.terms;
            copy_start(half_at(term, lane % 2), present ? from + turn * 16 * PANEL_ROWS : panel, present);
        }
        int group = std::is_same_v<Stored, Fp8> ? (window.phase + first_term) / SCALE_GROUP_COLUMNS : 0;
        if (lane < PANEL_ROWS / 4)
            copy_start(&scales[warp_index()][lane], panel + group * sizeof scales[0] + lane * 16, has_panel);
    }

    /* Of two terms, whose codes are the bytes 0 and 2 of `word`. Conversion instructions would be too slow for the
     * memory's bandwidth, so the bits are set in place, as in Marlin (Frantar and others). */
    static DEVICE uint32_t pair_widen(uint32_t word)
    {
        constexpr uint32_t BOTH = 0x10001;
        if constexpr (std::is_same_v<Stored, Fp8>) {
            /* As a bf16, a code's bits are 2^120 times too small. */
            constexpr uint32_t GAIN = (127 + 120) << 7, MINUS_ZERO = 0x8000;
            uint32_t small = (word << 8 & 0x8000 * BOTH) | (word << 4 & 0x07f0 * BOTH);
            return bf16_pair_fma(small, GAIN * BOTH, MINUS_ZERO * BOTH);
        } else {
            /* 128 plus the low 7 bits, less 128, or 256 if the sign is set. */
            constexpr uint32_t BASE = (127 + 7) << 7, MINUS_ONE = 0xbf80;
            return bf16_pair_fma(bits_mask_or(word, 0x80 * BOTH, BASE * BOTH), MINUS_ONE * BOTH,
                                 bits_mask_or(word, 0x7f * BOTH, BASE * BOTH));
        }
    }

    /* ldmatrix takes two neighbouring rows' codes for one element, so of each 16 rows one B gets the even rows and the
     * other the odd ones. */
    DEVICE void right_load(uint32_t (&squares)[2][4], int, int k)
    {
        int lane = lane_index();
        uint32_t words[4];
        matrices_load<true>(words, half_at(k * 16 + lane % 16, lane / 16));
        FOR_EACH (half, 2)
            FOR_EACH (i, 4)
                squares[half][i] = pair_widen(words[2 * half + i % 2] >> i / 2 * 8);
    }

    static DEVICE int result_column(int lane, int j)
    {
        return j / 4 * 16 + lane % QUAD * 4 + j % 2 * 2 + j / 2 % 2;
    }

    template <typename Sums> DEVICE void scaled_add(Sums &sums, Sums &unscaled) const
    {
        FOR_EACH (half, 2) {
            Floats<4> own = scales[warp_index()][half * QUAD + lane_index() % QUAD];
            FOR_EACH (i, Sums::LANE_ROWS) {
                FOR_EACH (j, 4) {
                    float &sum = sums.at(i, 4 * half + j);
                    sum = fmaf(unscaled.at(i, 4 * half + j), own.at[result_column(0, j)], sum);
                }
            }
        }
    }
};

template <int ROWS> using PanelTiling = Tiling<ROWS, FLASH_WARPS * PANEL_ROWS, SCALE_GROUP_COLUMNS, FLASH_WARPS>;

template <typename Stored, int ROWS, bool ALIGNED>
using PanelStages = Stages<PanelTiling<ROWS>, Slab<ROWS, SCALE_GROUP_COLUMNS, true, ALIGNED>, PanelSlab<Stored>>;

/* Stages start where groups of scales do. A split takes `split_terms` of the terms, and has rows of its own in `out`.
 */
template <typename Stored, int ROWS, bool ALIGNED>
KERNEL(FLASH_THREADS, 2)
quantized_shifts_multiply(BY_VALUE GroupedMatmulArgs args, int splits, int split_terms)
{
    using Own = PanelStages<Stored, ROWS, ALIGNED>;
    Shift shift = product_shift_find<ROWS>(args, (int)blockIdx.x / splits);
    if (shift.first >= shift.end)
        return;
    int split = (int)blockIdx.x % splits;
    Tensor stack = panels_typed<Stored>(args.expert_weights);
    int first_term = split * split_terms - stack.scale_phase;
    int terms = (int)min_i64(args.a.columns, first_term + split_terms);
    int first_column = (int)blockIdx.y * PanelTiling<ROWS>::COLUMNS;
    int lead = (int)tensor_scale_elements(stack);
    Window a = {.corner = element<Bf16>(args.a, shift.first),
                .stride = (int)args.a.stride,
                .vectors = shift.end - shift.first,
                .terms = terms};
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
template <typename Stored, int ROWS, bool ALIGNED> static void shifts_launch(Backend *backend, GroupedMatmulArgs args)
{
    constexpr int BLOCKS_ON_A_PROCESSOR = 3;
    constexpr int MIN_STAGES = 2;
    Launch launch = {product_shift_count<ROWS>(args), ceil_div(args.out.columns, PanelTiling<ROWS>::COLUMNS),
                     FLASH_THREADS, sizeof(PanelStages<Stored, ROWS, ALIGNED>)};
    Tensor out = args.out;
    int64_t stages = ceil_div(args.expert_weights.scale_phase + args.a.columns, SCALE_GROUP_COLUMNS);
    int64_t wanted = (int64_t)BLOCKS_ON_A_PROCESSOR * gpu_of(backend)->processors / (launch.blocks * launch.layers);
    int64_t most = max_i64(1, min_i64(wanted, min_i64(stages / MIN_STAGES, partials_room(backend, tensor_numel(out)))));
    int64_t split_stages = ceil_div(stages, most);
    int64_t splits = ceil_div(stages, split_stages);
    if (splits > 1)
        args.out = partials_in_scratch(backend, out, 0);
    launch.blocks *= splits;
    LAUNCH(backend, (quantized_shifts_multiply<Stored, ROWS, ALIGNED>), launch, args, (int)splits,
           (int)split_stages * SCALE_GROUP_COLUMNS);
    const Tensor &bounds = args.groups.offsets;
    if (splits > 1)
        partials_sum(backend, out, args.out, splits, tensor_slice_rows(bounds, {bounds.rows - 1, 1}));
}

template <typename Stored> static void tiling_choose(Backend *backend, const GroupedMatmulArgs &args)
{
    int64_t rows = ceil_div(args.out.rows, args.groups.experts);
    if (!are_in_chunks(args.a) || args.expert_weights.scale_phase % 8)
        shifts_launch<Stored, 64, false>(backend, args);
    else if (rows <= 16)
        shifts_launch<Stored, 16, true>(backend, args);
    else
        shifts_launch<Stored, 64, true>(backend, args);
}

void grouped_multiply_quantized(Backend *backend, const GroupedMatmulArgs &args)
{
    ASSERT(args.b_transposed && tensor_scale_elements(args.expert_weights));
    (args.expert_weights.dtype == DTYPE_FP8 ? tiling_choose<Fp8> : tiling_choose<int8_t>)(backend, args);
}
