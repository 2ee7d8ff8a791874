/* Grouped and dense matmuls of bf16 activations with int8 or FP8 weights (W8A16), which are dequantized in
 * registers. */
#include "kernels/cuda/common/partial_sums.cuh"
#include "kernels/cuda/matmul/fast.cuh"
#include "kernels/cuda/matmul/mma_tiles.cuh"

/* A block reads this much of the weights, from the tile's first panel on. */
struct PanelView {
    const uint8_t *corner;           /* at the panel's scales */
    int panel_bytes, scale_elements; /* a row's scales take the space of `scale_elements` codes */
    int vectors, k_size, phase;
};

/* The weights stay in their bytes until they are in a warp's registers, and bf16 holds every code exactly. A warp has
 * one panel, and a stage one group of scales. */
template <typename Stored> struct alignas(128) QuantizedTile {
    static constexpr int TILE_K = SCALE_GROUP_COLUMNS;
    static constexpr bool SCALED = true;
    /* Every other four values of k swap their halves, so that ldmatrix finds its 8 rows in 8 different banks. */
    Pack<uint32_t, 4> codes[MMA_WARPS][TILE_K][2];
    Floats<4> scales[MMA_WARPS][PANEL_ROWS / 4];

    DEVICE void *half_at(int k_index, int half)
    {
        return &codes[warp_index()][k_index][half ^ (k_index / 4 % 2)];
    }

    DEVICE void fill(const PanelView &view, int first_k)
    {
        int lane = lane_index();
        bool has_panel = warp_index() * PANEL_ROWS < view.vectors;
        const uint8_t *panel = view.corner + (has_panel ? (int64_t)warp_index() * view.panel_bytes : 0);
        const uint8_t *from = panel + (int64_t)(view.scale_elements + first_k) * PANEL_ROWS + lane * 16;
        FOR_EACH (pass, TILE_K / 16) {
            int k_index = pass * 16 + lane / 2;
            bool present = has_panel && (unsigned)(first_k + k_index) < (unsigned)view.k_size;
            cp_async(half_at(k_index, lane % 2), present ? from + pass * 16 * PANEL_ROWS : panel, present);
        }
        int group = std::is_same_v<Stored, Fp8> ? (view.phase + first_k) / SCALE_GROUP_COLUMNS : 0;
        if (lane < PANEL_ROWS / 4)
            cp_async(&scales[warp_index()][lane], panel + group * sizeof scales[0] + lane * 16, has_panel);
    }

    /* Upcasts the two codes in bytes 0 and 2 of `word` to bf16. Conversion instructions would be too slow for the
     * memory's bandwidth, so the bits are set in place, as in Marlin (Frantar and others). */
    static DEVICE uint32_t pair_upcast(uint32_t word)
    {
        constexpr uint32_t BOTH = 0x10001;
        if constexpr (std::is_same_v<Stored, Fp8>) {
            /* As a bf16, a code's bits are 2^120 times too small. */
            constexpr uint32_t GAIN = (127 + 120) << 7, MINUS_ZERO = 0x8000;
            uint32_t small = (word << 8 & 0x8000 * BOTH) | (word << 4 & 0x07f0 * BOTH);
            return bf16_pair_fma(small, GAIN * BOTH, MINUS_ZERO * BOTH);
        } else {
            /* The value is 128 plus the low 7 bits, minus 128, or minus 256 if the sign is set. */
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
        ldmatrix_x4<true>(words, half_at(k * 16 + lane % 16, lane / 16));
        FOR_EACH (half, 2)
            FOR_EACH (i, 4)
                squares[half][i] = pair_upcast(words[2 * half + i % 2] >> i / 2 * 8);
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

template <int ROWS> using PanelTiling = Tiling<ROWS, MMA_WARPS * PANEL_ROWS, SCALE_GROUP_COLUMNS, MMA_WARPS>;

template <typename Stored, int ROWS, bool ALIGNED>
using QuantizedPipeline =
    Pipeline<PanelTiling<ROWS>, OperandTile<ROWS, SCALE_GROUP_COLUMNS, true, ALIGNED>, QuantizedTile<Stored>>;

/* Stages start where groups of scales do. A split takes `split_k_size` of K, and has rows of its own in `out`. */
template <typename Stored, int ROWS, bool ALIGNED>
KERNEL(MMA_THREADS, 2)
grouped_matmul_quantized_kernel(BY_VALUE GroupedMatmulArgs args, int splits, int split_k_size)
{
    using Mainloop = QuantizedPipeline<Stored, ROWS, ALIGNED>;
    ExpertTile rows_tile = row_tile_find<ROWS>(args, (int)blockIdx.x / splits);
    if (rows_tile.first >= rows_tile.end)
        return;
    int split = (int)blockIdx.x % splits;
    Tensor weights = panels_typed<Stored>(args.expert_weights);
    int first_k = split * split_k_size - weights.scale_phase;
    int k_size = (int)min_i64(args.a.columns, first_k + split_k_size);
    int first_column = (int)blockIdx.y * PanelTiling<ROWS>::COLUMNS;
    int scale_elements = (int)tensor_scale_elements(weights);
    OperandView a = {.corner = element<Bf16>(args.a, rows_tile.first),
                     .stride = (int)args.a.stride,
                     .vectors = rows_tile.end - rows_tile.first,
                     .k_size = k_size};
    PanelView b = {
        .corner = reinterpret_cast<const uint8_t *>(panel_element<Stored>(
            weights, expert_weight_rows(&args, rows_tile.expert).first + first_column, -scale_elements)),
        .panel_bytes = (scale_elements + (int)weights.stride) * PANEL_ROWS,
        .scale_elements = scale_elements,
        .vectors = (int)args.out.columns - first_column,
        .k_size = k_size,
        .phase = weights.scale_phase,
    };
    typename Mainloop::Sums sums = {};
    shared_memory<Mainloop>().run(sums, a, b, first_k);
    const Tensor &out = args.out;
    int64_t row = split * out.rows + rows_tile.first;
    if (out.dtype == DTYPE_BF16)
        Mainloop::template sums_store<1>(sums, element<Bf16>(out, row, first_column), out.stride, a.vectors, b.vectors);
    else
        Mainloop::template sums_store<1>(sums, element<float>(out, row, first_column), out.stride, a.vectors,
                                         b.vectors);
}

/* Few rows make too few tiles to keep the memory busy, so K is split among blocks (split-K). */
template <typename Stored, int ROWS, bool ALIGNED> static void tiles_launch(Backend *backend, GroupedMatmulArgs args)
{
    constexpr int BLOCKS_PER_SM = 3;
    constexpr int MIN_STAGES = 2;
    Launch launch = {
        .blocks = row_tile_count<ROWS>(args),
        .grid_y = ceil_div(args.out.columns, PanelTiling<ROWS>::COLUMNS),
        .threads = MMA_THREADS,
        .shared_bytes = sizeof(QuantizedPipeline<Stored, ROWS, ALIGNED>),
    };
    Tensor out = args.out;
    int64_t stages = ceil_div(args.expert_weights.scale_phase + args.a.columns, SCALE_GROUP_COLUMNS);
    int64_t wanted = (int64_t)BLOCKS_PER_SM * gpu_of(backend)->sm_count / (launch.blocks * launch.grid_y);
    int64_t max_splits =
        max_i64(1, min_i64(wanted, min_i64(stages / MIN_STAGES, partials_capacity(backend, tensor_numel(out)))));
    int64_t split_stages = ceil_div(stages, max_splits);
    int64_t splits = ceil_div(stages, split_stages);
    if (splits > 1)
        args.out = partials_in_scratch(backend, out, 0);
    launch.blocks *= splits;
    LAUNCH(backend, (grouped_matmul_quantized_kernel<Stored, ROWS, ALIGNED>), launch, args, (int)splits,
           (int)split_stages * SCALE_GROUP_COLUMNS);
    const Tensor &offsets = args.groups.offsets;
    if (splits > 1)
        partials_sum(backend, out, args.out, splits, tensor_slice_rows(offsets, {offsets.rows - 1, 1}));
}

template <typename Stored> static void tiling_choose(Backend *backend, const GroupedMatmulArgs &args)
{
    int64_t rows = ceil_div(args.out.rows, args.groups.experts);
    if (!are_in_chunks(args.a) || args.expert_weights.scale_phase % 8)
        tiles_launch<Stored, 64, false>(backend, args);
    else if (rows <= 16)
        tiles_launch<Stored, 16, true>(backend, args);
    else
        tiles_launch<Stored, 64, true>(backend, args);
}

void grouped_matmul_quantized(Backend *backend, const GroupedMatmulArgs &args)
{
    ASSERT(args.b_transposed && tensor_scale_elements(args.expert_weights));
    if (args.expert_weights.dtype == DTYPE_FP8)
        tiling_choose<Fp8>(backend, args);
    else
        tiling_choose<int8_t>(backend, args);
}
