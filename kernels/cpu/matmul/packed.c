/* The matmul of training: out = a b with b in rows, or a frozen base's in panels, summed leaf by leaf.
 *
 * A task packs a *slab* of b, a range of K that stays in the level 2 cache, and runs rows of a, unpacked, past it.
 * Saving and reloading a chain is exact, so K can be divided into slabs anywhere. */
#include "kernels/cpu/matmul/methods.h"

enum {
    SLAB_FLOATS = 64 * KIB,
    SLAB_MAX_INNER = 512,
    SLAB_MAX_COLUMNS = 256,
    MIN_THREAD_ROWS = 256,
    STACK_FLOATS = SCRATCH_BYTES / sizeof(float) - SLAB_FLOATS,
};

/* Selects the runs, or the parts of them, that fall in a window of the order of summation. */
static void runs_select(LeafRuns *slab, const LeafRuns *all, Range window)
{
    slab->count = 0;
    slab->inner = window.count;
    Range position = {0};
    for (const LeafRun *run = all->runs; run < all->runs + all->count; run++) {
        ASSERT(run->inner.count > 0);
        position = (Range){range_end(position), run->inner.count};
        Range kept = range_intersect(position, window);
        if (!kept.count)
            continue;
        LeafRun *piece = &slab->runs[slab->count++];
        *piece = *run;
        piece->inner = (Range){run->inner.first + kept.first - position.first, kept.count};
        piece->starts_leaf &= kept.first == position.first;
        piece->ends_leaf &= range_end(kept) == range_end(position);
    }
    ASSERT(slab->count > 0);
}

static void run_pack(float *panels, int64_t panel_floats, const MatmulArgs *piece, Range inner, Range columns)
{
    Tensor b = piece->b;
    if (piece->b_transposed)
        VECTOR_NAME(panels_pack_transposed)(panels, panel_floats, tensor_slice_columns(b, inner));
    else if (b.in_panels)
        VECTOR_NAME(panels_pack_stored)(panels, panel_floats, b, inner, columns);
    else
        VECTOR_NAME(panels_pack)(panels, panel_floats, tensor_slice_columns(tensor_slice_rows(b, inner), columns));
}

/* Runs that are neighbours in b are packed together. */
static void slab_pack(float *panels, const MatmulArgs *piece, Range columns, const LeafRuns *slab)
{
    for (const LeafRun *run = slab->runs; run < slab->runs + slab->count;) {
        Range inner = run->inner;
        run++;
        while (run < slab->runs + slab->count && run->inner.first == range_end(inner)) {
            inner.count += run->inner.count;
            run++;
        }
        run_pack(panels, slab->inner * TILE_COLUMNS, piece, inner, columns);
        panels += inner.count * TILE_COLUMNS;
    }
}

/* Where a tile's result goes. Without a corner it stays on the stack. */
typedef struct {
    float *corner;
    int64_t stride;
    bool accumulates;
} TileOutput;

/* Takes one tile through a slab. */
static ALWAYS_INLINE void tile_run(const LeafRuns *slab, const Operand *rows, const float *panel, float *stack,
                                   const TileOutput *out, bool is_narrow)
{
    Operand a = *rows;
    a.step = 1;
    a.ahead_step = 1;
    const LeafRun *last = slab->runs + slab->count - 1;
    Tile tile;
    if (slab->runs->starts_leaf)
        tile_clear(&tile);
    else
        tile_load(&tile, stack + (int64_t)slab->runs->level * TILE_FLOATS, TILE_COLUMNS);
    for (const LeafRun *run = slab->runs;; run++) {
        if (is_narrow)
            tile_multiply_narrow(&tile, &a, run->inner, panel);
        else
            tile_multiply(&tile, &a, run->inner, panel, TILE_COLUMNS);
        panel += run->inner.count * TILE_COLUMNS;
        float *saved = stack + (int64_t)run->level * TILE_FLOATS;
        for (int merge = 0; run->ends_leaf && merge < run->merges; merge++) {
            saved -= TILE_FLOATS;
            tile_add(&tile, saved, TILE_COLUMNS);
        }
        if (run == last) {
            if (out->corner && out->accumulates)
                tile_add(&tile, out->corner, out->stride);
            tile_store(&tile, out->corner ? out->corner : saved, out->corner ? out->stride : TILE_COLUMNS);
            return;
        }
        if (run->ends_leaf) {
            tile_store(&tile, saved, TILE_COLUMNS);
            tile_clear(&tile);
        }
    }
}

/* These are functions of their own, so that nothing competes with the tile for registers. */
__attribute__((noinline)) static void wide_tile_run(const LeafRuns *slab, const Operand *rows, const float *panel,
                                                    float *stack, const TileOutput *out)
{
    tile_run(slab, rows, panel, stack, out, false);
}

__attribute__((noinline)) static void narrow_tile_run(const LeafRuns *slab, const Operand *rows, const float *panel,
                                                      float *stack, const TileOutput *out)
{
    tile_run(slab, rows, panel, stack, out, true);
}

typedef struct {
    Tensor a, out;
    const LeafRuns *slab;
    const float *panels;
    float *stacks;
    int64_t stack_floats; /* from one tile's stack to the next; 0 if nothing is saved between slabs */
    bool is_last;
    bool accumulates;
} SlabMatmul;

static void edge_row_store(float *out, const float *sums, int64_t count, bool accumulates)
{
    for (int64_t j = 0; j < count; j += LANES) {
        Vector values = vector_load(sums + j);
        vector_store_some(out + j, accumulates ? values + vector_load_some(out + j, count - j) : values, count - j);
    }
}

/* Results leave the stacks only after the last slab. A tile at an edge is copied from there. */
static void slab_multiply(const SlabMatmul *matmul)
{
    const LeafRuns *slab = matmul->slab;
    Tensor out = matmul->out;
    float *stack = matmul->stacks;
    for (int64_t i = 0; i < out.rows; i += TILE_ROWS) {
        Operand a = operand_create(float_row(matmul->a, i), matmul->a.stride, 1, out.rows - i);
        for (int64_t j = 0; j < out.columns; j += TILE_COLUMNS, stack += matmul->stack_floats) {
            bool whole = i + TILE_ROWS <= out.rows && j + TILE_COLUMNS <= out.columns;
            float *corner = float_row(out, i) + j;
            a.ahead = float_row(matmul->a, i + TILE_ROWS + j / TILE_COLUMNS % TILE_ROWS);
            for (int64_t row = 0; matmul->is_last && row < TILE_ROWS; row++)
                floats_prefetch(corner + row * out.stride, TILE_COLUMNS);
            TileOutput output = {matmul->is_last && whole ? corner : NULL, out.stride, matmul->accumulates};
            const float *panel = matmul->panels + j * slab->inner;
            if (out.columns - j > LANES)
                wide_tile_run(slab, &a, panel, stack, &output);
            else
                narrow_tile_run(slab, &a, panel, stack, &output);
            for (int64_t row = 0; matmul->is_last && !whole && row < min_i64(TILE_ROWS, out.rows - i); row++)
                edge_row_store(corner + row * out.stride, stack + row * TILE_COLUMNS,
                               min_i64(TILE_COLUMNS, out.columns - j), matmul->accumulates);
        }
    }
}

/* Returns the size of K's slabs, which are even and as few as can be. */
static int64_t slab_inner_size(const LeafRuns *all)
{
    return ceil_div(all->inner, ceil_div(all->inner, SLAB_MAX_INNER));
}

static Grid slabs_plan(Tensor out, const LeafRuns *all, int threads)
{
    int64_t max_columns = min_i64(SLAB_MAX_COLUMNS, SLAB_FLOATS / slab_inner_size(all));
    bool saves = slab_inner_size(all) < all->inner;
    int64_t max_rows = saves ? STACK_FLOATS / (all->levels * max_columns) : INT32_MAX;
    /* Given enough rows to repay packing b in every thread, each keeps the rows that it has in other kernels. */
    int64_t thread_rows = ceil_div(out.rows, threads);
    if (thread_rows >= MIN_THREAD_ROWS) {
        int64_t pieces = ceil_div(thread_rows, max_rows / TILE_ROWS * TILE_ROWS);
        max_rows = round_up(ceil_div(thread_rows, pieces), TILE_ROWS);
    }
    return grid_plan(out, max_rows, max_columns, threads);
}

static void slabs_run(const MatmulArgs *piece, Range columns, const LeafRuns *all, float *panels)
{
    int64_t slab_inner = slab_inner_size(all);
    LeafRuns slab;
    for (int64_t k = 0; k < all->inner; k += slab_inner) {
        runs_select(&slab, all, range_chunk(all->inner, k, slab_inner));
        slab_pack(panels, piece, columns, &slab);
        slab_multiply(&(SlabMatmul){
            .a = piece->a,
            .out = piece->out,
            .slab = &slab,
            .panels = panels,
            .stacks = panels + SLAB_FLOATS,
            .stack_floats = slab_inner < all->inner ? all->levels * TILE_FLOATS : 0,
            .is_last = k + slab_inner >= all->inner,
            .accumulates = piece->accumulates,
        });
    }
}

const MatmulMethod VECTOR_NAME(packed_matmul) = {slabs_plan, slabs_run};
