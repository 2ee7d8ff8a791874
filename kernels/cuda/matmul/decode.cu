/* The exact matmul of decoding, which has few rows. A thread block takes one leaf of one panel, which is contiguous
 * in memory. All its threads copy that to shared memory, and then each lane advances one output's chains, for its
 * warp's rows. */
#include "kernels/cuda/common/leaf_tree.cuh"
#include "kernels/cuda/matmul/exact.cuh"
#include "kernels/cuda/matmul/expert_tiles.cuh"

constexpr int TILE_K = THREADS; /* the part of K that passes through shared memory at a time */
constexpr int MAX_ROWS = 64;

static_assert(PANEL_ROWS == WARP);

template <typename Stored, int ROWS> struct alignas(16) Stage {
    Stored weights[2][TILE_K][PANEL_ROWS];
    float a[ROWS][TILE_K];
};

/* Starts to copy the weights for k from `first` on, and returns this thread's column of a. From `end` on they are -0
 * times +0, which changes no bit of any sum. */
template <typename Stored, int ROWS>
DEVICE Floats<ROWS> stage_fetch(Stored (&weights)[TILE_K][PANEL_ROWS], const Stored *panel, const Tensor &a,
                                int first_row, int first, int end)
{
    constexpr int PIECE = 16 / sizeof(Stored);
    FOR_EACH (pass, PANEL_ROWS / PIECE) {
        int at = (pass * THREADS + (int)threadIdx.x) * PIECE;
        bool present = first + at / PANEL_ROWS < end;
        cp_async(&weights[at / PANEL_ROWS][at % PANEL_ROWS], present ? panel + first * PANEL_ROWS + at : panel,
                 present);
    }
    Floats<ROWS> column;
    int k_index = first + thread_id_unhoisted();
    int rows = k_index < end ? (int)a.rows - first_row : 0;
    const float *from = element<float>(a, first_row, k_index);
    FOR_EACH (i, ROWS) {
        column.at[i] = i < rows ? load_one(from) : -0.0f;
        from += a.stride;
    }
    return column;
}

/* This is a thread block's panel, and in FP8 its lane's scales. */
template <typename Stored> struct StoredPanel {
    const Stored *values;
    const float *scales;
    int phase;

    static DEVICE StoredPanel at(const Tensor &b, int64_t first_output)
    {
        return {panel_element<Stored>(b, first_output, 0),
                panel_scale(panels_typed<Stored>(b), first_output + lane_index(), 0), b.scale_phase};
    }
};

template <typename Stored, int ROWS>
DEVICE void stage_multiply(Floats<ROWS / WARPS> &chains, const Stage<Stored, ROWS> &stage, int buffer,
                           const StoredPanel<Stored> &panel, int first, int count)
{
    UNROLLED_BY_4
    for (int k_index = 0; k_index < count; k_index += 4) {
        Floats<4> weights;
        FOR_EACH (k, 4) {
            weights.at[k] = upcast(stage.weights[buffer][k_index + k][lane_index()]);
            if (std::is_same_v<Stored, Fp8> && k_index + k < count)
                weights.at[k] *= load_one(
                    panel.scales + (int64_t)((panel.phase + first + k_index + k) / SCALE_GROUP_COLUMNS) * PANEL_ROWS);
        }
        FOR_EACH (i, ROWS / WARPS) {
            Floats<4> a = reinterpret_cast<const Floats<4> &>(stage.a[i * WARPS + warp_index()][k_index]);
            FOR_EACH (k, 4)
                chains.at[i] = fmaf(a.at[k], weights.at[k], chains.at[i]);
        }
    }
}

/* Advances the chains of the rows of `a` from `first_row`, over k from `first` to `end`. */
template <typename Stored, int ROWS>
DEVICE void chains_advance(Floats<ROWS / WARPS> &chains, const StoredPanel<Stored> &panel, const Tensor &a,
                           int first_row, int first, int end)
{
    auto &stage = shared_memory<Stage<Stored, ROWS>>();
    Floats<ROWS> column = stage_fetch<Stored, ROWS>(stage.weights[0], panel.values, a, first_row, first, end);
    ROLLED
    for (int buffer = 0; first < end; first += TILE_K, buffer ^= 1) {
        FOR_EACH (i, ROWS)
            stage.a[i][threadIdx.x] = column.at[i];
        cp_async_wait_all();
        block_sync();
        if (first + TILE_K < end)
            column =
                stage_fetch<Stored, ROWS>(stage.weights[buffer ^ 1], panel.values, a, first_row, first + TILE_K, end);
        if (first_row + warp_index() < a.rows)
            stage_multiply(chains, stage, buffer, panel, first, (int)min_i64(TILE_K, end - first));
        block_sync();
    }
}

/* blockIdx.y is the leaf. `sums` is [leaves * M, N]. */
template <typename Stored, int ROWS>
KERNEL(THREADS, 2)
decode_matmul_kernel(BY_VALUE Tensor sums, BY_VALUE Tensor a, BY_VALUE Tensor b, BY_VALUE LeafRuns runs)
{
    int bands = (int)ceil_div(a.rows, ROWS);
    int first_row = (int)blockIdx.x % bands * ROWS;
    int first_output = (int)blockIdx.x / bands * PANEL_ROWS;
    auto panel = StoredPanel<Stored>::at(b, first_output);
    Floats<ROWS / WARPS> chains = {};
    ROLLED
    for (int part = 0; part < runs.parts; part++)
        chains_advance<Stored, ROWS>(chains, panel, a, first_row, runs.bounds[part][blockIdx.y],
                                     runs.bounds[part][blockIdx.y + 1]);
    FOR_EACH (i, ROWS / WARPS) {
        int row = first_row + i * WARPS + warp_index();
        if (row < a.rows && first_output + lane_index() < b.rows)
            store_one(element<float>(sums, blockIdx.y * a.rows + row, first_output + lane_index()), chains.at[i]);
    }
}

static KERNEL(THREADS, 1) leaves_reduce_kernel(BY_VALUE Tensor out, BY_VALUE Tensor sums, BY_VALUE LeafTree tree)
{
    Piece piece = piece_at<1>(out, thread_index());
    auto leaf_sum = [&](int leaf) { return load_one(element<float>(sums, leaf * out.rows + piece.row, piece.column)); };
    if (piece.count)
        store_one(element<float>(out, piece.row, piece.column), leaf_tree_reduce(tree, REDUCE_SUM, leaf_sum));
}

template <typename Stored, int ROWS>
static void leaves_launch(Backend *backend, const MatmulArgs &args, Tensor sums, const LeafRuns &runs)
{
    Launch launch = {.blocks = ceil_div(args.a.rows, ROWS) * ceil_div(args.b.rows, PANEL_ROWS),
                     .grid_y = runs.tree.leaves,
                     .threads = THREADS,
                     .shared_bytes = sizeof(Stage<Stored, ROWS>)};
    LAUNCH(backend, (decode_matmul_kernel<Stored, ROWS>), launch, sums, args.a, args.b, runs);
}

bool decode_matmul(Backend *backend, const MatmulArgs &args)
{
    int64_t leaves = args.inner.leaves.owned.count;
    Tensor sums = tensor_shape(DTYPE_F32, leaves * args.out.rows, args.out.columns);
    sums.data = backend->scratch;
    if (!args.b.in_panels || !args.b_transposed || args.out.rows > MAX_ROWS ||
        (leaves > 1 && tensor_bytes(sums) > gpu_of(backend)->scratch_bytes))
        return false;
    LeafRuns runs = leaf_runs_create(args.inner);
    dispatch_stored_type(args.b, [&]<typename T>(T) {
        auto launch = args.out.rows <= WARPS ? leaves_launch<T, WARPS> : leaves_launch<T, 4 * WARPS>;
        launch(backend, args, leaves > 1 ? sums : args.out, runs);
    });
    if (leaves > 1)
        LAUNCH(backend, leaves_reduce_kernel, over_pieces<1>(args.out), args.out, sums, runs.tree);
    return true;
}

/* blockIdx.y is a panel of the expert's weights. A warp takes one row of the tile. */
template <typename Stored> KERNEL(THREADS, 2) decode_grouped_matmul_kernel(BY_VALUE GroupedMatmulArgs args)
{
    ExpertTile rows_tile = expert_tile_find<WARPS>(args, (int)blockIdx.x);
    if (rows_tile.first >= rows_tile.end)
        return;
    int first_output = (int)blockIdx.y * PANEL_ROWS;
    auto panel =
        StoredPanel<Stored>::at(args.expert_weights, expert_weight_rows(&args, rows_tile.expert).first + first_output);
    Tensor a = args.a;
    a.rows = rows_tile.end;
    Floats<1> chain = {};
    chains_advance<Stored, WARPS>(chain, panel, a, rows_tile.first, 0, (int)a.columns);
    int row = rows_tile.first + warp_index();
    if (row < rows_tile.end && first_output + lane_index() < args.out.columns)
        store(element<float>(args.out, row, first_output + lane_index()), chain);
}

bool decode_grouped_matmul(Backend *backend, const GroupedMatmulArgs &args)
{
    int64_t panels = ceil_div(args.out.columns, PANEL_ROWS);
    if (!args.expert_weights.in_panels || !args.b_transposed || args.out.rows > 2 * WARPS * args.groups.experts ||
        panels > UINT16_MAX)
        return false;
    dispatch_stored_type(args.expert_weights, [&]<typename T>(T) {
        LAUNCH(backend, decode_grouped_matmul_kernel<T>,
               Launch{.blocks = expert_tile_count<WARPS>(args),
                      .grid_y = panels,
                      .threads = THREADS,
                      .shared_bytes = sizeof(Stage<T, WARPS>)},
               args);
    });
    return true;
}
