/* The exact product of a few rows. A block takes one leaf of one panel, which is one stretch of memory: all its threads
 * copy that to shared memory, and then each lane advances one output's chains, for its warp's rows. */
#include "kernels/cuda/decode.cuh"
#include "kernels/cuda/groups.cuh"
#include "kernels/cuda/tree.cuh"

constexpr int TERMS = THREADS; /* that pass through shared memory at a time */
constexpr int MAX_ROWS = 64;

static_assert(PANEL_ROWS == WARP);

template <typename Stored, int ROWS> struct alignas(16) Stage {
    Stored weights[2][TERMS][PANEL_ROWS];
    float a[ROWS][TERMS];
};

/* The terms from `first` start on their way. Those from `end` on are -0 times +0, which changes no bit of any sum. */
template <typename Stored, int ROWS>
DEVICE Floats<ROWS> terms_fetch(Stored (&weights)[TERMS][PANEL_ROWS], const Stored *panel, const Tensor &a,
                                int first_row, int first, int end)
{
    constexpr int PIECE = 16 / sizeof(Stored);
    FOR_EACH (turn, PANEL_ROWS / PIECE) {
        int at = (turn * THREADS + (int)threadIdx.x) * PIECE;
        bool present = first + at / PANEL_ROWS < end;
        copy_start(&weights[at / PANEL_ROWS][at % PANEL_ROWS], present ? panel + first * PANEL_ROWS + at : panel,
                   present);
    }
    Floats<ROWS> column;
    int term = first + thread_number_afresh();
    int rows = term < end ? (int)a.rows - first_row : 0;
    const float *from = element<float>(a, first_row, term);
    FOR_EACH (i, ROWS) {
        column.at[i] = i < rows ? load_one(from) : -0.0f;
        from += a.stride;
    }
    return column;
}

/* A block's panel, and in FP8 its lane's scales. */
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
DEVICE void terms_multiply(Floats<ROWS / WARPS> &chains, const Stage<Stored, ROWS> &stage, int turn,
                           const StoredPanel<Stored> &panel, int first, int count)
{
    UNROLLED_BY_4
    for (int term = 0; term < count; term += 4) {
        Floats<4> weights;
        FOR_EACH (k, 4) {
            weights.at[k] = widen(stage.weights[turn][term + k][lane_index()]);
            if (std::is_same_v<Stored, Fp8> && term + k < count)
                weights.at[k] *= load_one(
                    panel.scales + (int64_t)((panel.phase + first + term + k) / SCALE_GROUP_COLUMNS) * PANEL_ROWS);
        }
        FOR_EACH (i, ROWS / WARPS) {
            Floats<4> a = reinterpret_cast<const Floats<4> &>(stage.a[i * WARPS + warp_index()][term]);
            FOR_EACH (k, 4)
                chains.at[i] = fmaf(a.at[k], weights.at[k], chains.at[i]);
        }
    }
}

/* Advances the chains of the rows of `a` from `first_row`, over the terms from `first` to `end`. */
template <typename Stored, int ROWS>
DEVICE void chains_advance(Floats<ROWS / WARPS> &chains, const StoredPanel<Stored> &panel, const Tensor &a,
                           int first_row, int first, int end)
{
    auto &stage = shared_memory<Stage<Stored, ROWS>>();
    Floats<ROWS> column = terms_fetch<Stored, ROWS>(stage.weights[0], panel.values, a, first_row, first, end);
    ROLLED
    for (int turn = 0; first < end; first += TERMS, turn ^= 1) {
        FOR_EACH (i, ROWS)
            stage.a[i][threadIdx.x] = column.at[i];
        copies_finish();
        block_sync();
        if (first + TERMS < end)
            column = terms_fetch<Stored, ROWS>(stage.weights[turn ^ 1], panel.values, a, first_row, first + TERMS, end);
        if (first_row + warp_index() < a.rows)
            terms_multiply(chains, stage, turn, panel, first, (int)min_i64(TERMS, end - first));
        block_sync();
    }
}

/* The grid's layers are the leaves. `sums` has the rows of one leaf after another. */
template <typename Stored, int ROWS>
KERNEL(THREADS, 2)
leaves_multiply(BY_VALUE Tensor sums, BY_VALUE Tensor a, BY_VALUE Tensor b, BY_VALUE Runs runs)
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

static KERNEL(THREADS, 1) leaves_combine(BY_VALUE Tensor out, BY_VALUE Tensor sums, BY_VALUE Tree tree)
{
    Piece piece = piece_at<1>(out, thread_index());
    auto leaf_sum = [&](int leaf) { return load_one(element<float>(sums, leaf * out.rows + piece.row, piece.column)); };
    if (piece.count)
        store_one(element<float>(out, piece.row, piece.column), tree_combine(tree, REDUCE_SUM, leaf_sum));
}

template <typename Stored, int ROWS>
static void leaves_launch(Backend *backend, const MatmulArgs &args, Tensor sums, const Runs &runs)
{
    Launch launch = {.blocks = ceil_div(args.a.rows, ROWS) * ceil_div(args.b.rows, PANEL_ROWS),
                     .layers = runs.tree.leaves,
                     .threads = THREADS,
                     .shared_bytes = sizeof(Stage<Stored, ROWS>)};
    LAUNCH(backend, (leaves_multiply<Stored, ROWS>), launch, sums, args.a, args.b, runs);
}

bool decode_multiply(Backend *backend, const MatmulArgs &args)
{
    int64_t leaves = args.inner.leaves.owned.count;
    Tensor sums = tensor_shape(DTYPE_F32, leaves * args.out.rows, args.out.columns);
    sums.data = backend->scratch;
    if (!args.b.in_panels || args.out.rows > MAX_ROWS ||
        (leaves > 1 && tensor_bytes(sums) > gpu_of(backend)->scratch_bytes))
        return false;
    Runs runs = runs_of(args.inner);
    stored_type_choose(args.b, [&]<typename T>(T) {
        auto launch = args.out.rows <= WARPS ? leaves_launch<T, WARPS> : leaves_launch<T, 4 * WARPS>;
        launch(backend, args, leaves > 1 ? sums : args.out, runs);
    });
    if (leaves > 1)
        LAUNCH(backend, leaves_combine, over_pieces<1>(args.out), args.out, sums, runs.tree);
    return true;
}

/* The grid's layers are an expert's panels. A warp takes one row of a shift. */
template <typename Stored> KERNEL(THREADS, 2) shifts_stream(BY_VALUE GroupedMatmulArgs args)
{
    Shift shift = shift_find<WARPS>(args, (int)blockIdx.x);
    if (shift.first >= shift.end)
        return;
    int first_output = (int)blockIdx.y * PANEL_ROWS;
    auto panel = StoredPanel<Stored>::at(args.expert_weights, stack_rows(&args, shift.expert).first + first_output);
    Tensor a = args.a;
    a.rows = shift.end;
    Floats<1> chain = {};
    chains_advance<Stored, WARPS>(chain, panel, a, shift.first, 0, (int)a.columns);
    int row = shift.first + warp_index();
    if (row < shift.end && first_output + lane_index() < args.out.columns)
        store(element<float>(args.out, row, first_output + lane_index()), chain);
}

bool decode_multiply_experts(Backend *backend, const GroupedMatmulArgs &args)
{
    int64_t panels = ceil_div(args.out.columns, PANEL_ROWS);
    if (!args.expert_weights.in_panels || args.out.rows > 2 * WARPS * args.groups.experts || panels > UINT16_MAX)
        return false;
    stored_type_choose(args.expert_weights, [&]<typename T>(T) {
        LAUNCH(backend, shifts_stream<T>,
               Launch{.blocks = shift_count<WARPS>(args),
                      .layers = panels,
                      .threads = THREADS,
                      .shared_bytes = sizeof(Stage<T, WARPS>)},
               args);
    });
    return true;
}
