/* out = a b, summed leaf by leaf in the halving tree.
 *
 * A task packs a slab of b that stays in the level 2 cache and runs rows of a, unpacked, past it. Parking a
 * chain is exact, so the depth can be cut into slabs anywhere. */
#include "kernels/cpu/product.h"

enum {
    SLAB_FLOATS = 64 * KIB,
    SLAB_MAX_DEPTH = 512,
    SLAB_MAX_COLUMNS = 256,
    MIN_THREAD_ROWS = 256,
    STACK_FLOATS = SCRATCH_BYTES / sizeof(float) - SLAB_FLOATS,
};

/* The runs, whole or cut, that fall in a window of the order of summation. */
static void runs_select(RunList *slab, const RunList *all, Range window)
{
    slab->count = 0;
    slab->depth = window.count;
    Range place = {0};
    for (const Run *run = all->runs; run < all->runs + all->count; run++) {
        ASSERT(run->depth.count > 0);
        place = (Range){range_end(place), run->depth.count};
        Range kept = range_intersect(place, window);
        if (!kept.count)
            continue;
        Run *piece = &slab->runs[slab->count++];
        *piece = *run;
        piece->depth = (Range){run->depth.first + kept.first - place.first, kept.count};
        piece->starts_leaf &= kept.first == place.first;
        piece->ends_leaf &= range_end(kept) == range_end(place);
    }
    ASSERT(slab->count > 0);
}

static void slab_pack(float *panels, const MatmulArgs *args, const RunList *slab)
{
    int64_t panel_floats = slab->depth * TILE_COLUMNS;
    void (*pack)(float *, int64_t, Tensor) =
        args->b_transposed ? VECTOR_NAME(panels_pack_transposed) : VECTOR_NAME(panels_pack);
    for (const Run *run = slab->runs; run < slab->runs + slab->count;) {
        Range depth = run->depth;
        for (run++; run < slab->runs + slab->count && run->depth.first == range_end(depth); run++)
            depth.count += run->depth.count;
        pack(panels, panel_floats,
             args->b_transposed ? tensor_slice_columns(args->b, depth) : tensor_slice_rows(args->b, depth));
        panels += depth.count * TILE_COLUMNS;
    }
}

/* Takes one tile through a slab. What it holds at the end goes to `out`, or without one stays on the stack. */
__attribute__((noinline)) static void tile_run(const RunList *slab, const Factor *rows, const float *panel,
                                               float *stack, float *out, int64_t out_stride)
{
    Factor a = *rows;
    a.step = a.ahead_step = 1;
    const Run *last = slab->runs + slab->count - 1;
    Tile tile;
    if (slab->runs->starts_leaf)
        tile_clear(&tile);
    else
        tile_load(&tile, stack + (int64_t)slab->runs->level * TILE_FLOATS, TILE_COLUMNS);
    for (const Run *run = slab->runs;; run++) {
        tile_multiply(&tile, &a, run->depth, panel, TILE_COLUMNS);
        panel += run->depth.count * TILE_COLUMNS;
        float *parked = stack + (int64_t)run->level * TILE_FLOATS;
        for (int merge = 0; run->ends_leaf && merge < run->merges; merge++) {
            parked -= TILE_FLOATS;
            tile_add(&tile, parked, TILE_COLUMNS);
        }
        if (run == last) {
            tile_store(&tile, out ? out : parked, out ? out_stride : TILE_COLUMNS);
            return;
        }
        if (run->ends_leaf) {
            tile_store(&tile, parked, TILE_COLUMNS);
            tile_clear(&tile);
        }
    }
}

typedef struct {
    Tensor a, out;
    const RunList *slab;
    const float *panels;
    float *stacks;
    int64_t stack_floats; /* from one tile's stack to the next; 0 if nothing is parked between slabs */
    bool is_last;
} SlabProduct;

static void slab_multiply(const SlabProduct *product)
{
    const RunList *slab = product->slab;
    Tensor out = product->out;
    float *stack = product->stacks;
    for (int64_t i = 0; i < out.rows; i += TILE_ROWS) {
        Factor a = factor_of(float_row(product->a, i), product->a.stride, 1, out.rows - i);
        for (int64_t j = 0; j < out.columns; j += TILE_COLUMNS, stack += product->stack_floats) {
            bool whole = i + TILE_ROWS <= out.rows && j + TILE_COLUMNS <= out.columns;
            float *corner = float_row(out, i) + j;
            a.ahead = float_row(product->a, i + TILE_ROWS + j / TILE_COLUMNS % TILE_ROWS);
            for (int64_t row = 0; product->is_last && row < TILE_ROWS; row++)
                floats_prefetch(corner + row * out.stride, TILE_COLUMNS);
            tile_run(slab, &a, product->panels + j * slab->depth, stack, product->is_last && whole ? corner : NULL,
                     out.stride);
            for (int64_t row = 0; product->is_last && !whole && row < min_i64(TILE_ROWS, out.rows - i); row++)
                memcpy(corner + row * out.stride, stack + row * TILE_COLUMNS,
                       (size_t)min_i64(TILE_COLUMNS, out.columns - j) * sizeof(float));
        }
    }
}

static int64_t slab_depth_of(const RunList *all)
{
    return ceil_div(all->depth, ceil_div(all->depth, SLAB_MAX_DEPTH));
}

static Grid slabs_plan(Tensor out, const RunList *all, int threads)
{
    int64_t most_columns = min_i64(SLAB_MAX_COLUMNS, SLAB_FLOATS / slab_depth_of(all));
    bool parks = slab_depth_of(all) < all->depth;
    int64_t most_rows = parks ? STACK_FLOATS / (all->levels * most_columns) : INT32_MAX;
    /* Given enough rows to repay packing b in every thread, each keeps the rows that it has in other kernels. */
    int64_t thread_rows = ceil_div(out.rows, threads);
    if (thread_rows >= MIN_THREAD_ROWS) {
        int64_t pieces = ceil_div(thread_rows, most_rows / TILE_ROWS * TILE_ROWS);
        most_rows = round_up(ceil_div(thread_rows, pieces), TILE_ROWS);
    }
    return grid_plan(out, most_rows, most_columns, threads);
}

static void slabs_run(const MatmulArgs *piece, const RunList *all, float *panels)
{
    int64_t slab_depth = slab_depth_of(all);
    RunList slab;
    for (int64_t k = 0; k < all->depth; k += slab_depth) {
        runs_select(&slab, all, range_chunk(all->depth, k, slab_depth));
        slab_pack(panels, piece, &slab);
        slab_multiply(&(SlabProduct){
            .a = piece->a,
            .out = piece->out,
            .slab = &slab,
            .panels = panels,
            .stacks = panels + SLAB_FLOATS,
            .stack_floats = slab_depth < all->depth ? all->levels * TILE_FLOATS : 0,
            .is_last = k + slab_depth >= all->depth,
        });
    }
}

const ProductMethod VECTOR_NAME(packing_product) = {slabs_plan, slabs_run};
