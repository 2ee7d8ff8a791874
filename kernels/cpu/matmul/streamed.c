/* The matmul of decoding from a trainer's weights: out = a b^T, where a has few rows and b lies in rows.
 *
 * Packing b would take longer than the arithmetic, so the operands swap roles: a task packs a, and streams rows of b
 * past it as they lie. Its tiles are those of out^T. An fma's factors commute, so every chain keeps its bits. */
#include "kernels/cpu/matmul/methods.h"

enum { TASK_COLUMNS = 512 };

/* A sweep takes one tile through the whole of K. */
typedef struct {
    const LeafRuns *runs;
    Operand weights;
    const float *panel;
    float *stack; /* the result is left at its bottom */
} Sweep;

/* Only the first `vectors` of each of the tile's rows are computed. */
static ALWAYS_INLINE void sweep_run(const Sweep *sweep, int vectors)
{
    Operand weights = sweep->weights;
    Tile tile;
    tile_clear(&tile);
    for (const LeafRun *run = sweep->runs->runs; run < sweep->runs->runs + sweep->runs->count; run++) {
        PRAGMA(GCC unroll 4)
        for (int64_t k = run->inner.first; k < range_end(run->inner); k++) {
            __builtin_prefetch(weights.ahead + k * weights.ahead_step, 0, 2);
            Vector panel_row[TILE_VECTORS];
            columns_load(panel_row, sweep->panel + k * TILE_COLUMNS, TILE_COLUMNS);
            UNROLLED
            for (int row = 0; row < TILE_ROWS; row++)
                tile_vectors_advance(&tile, row, vectors, weights.rows[row][k], panel_row);
        }
        if (run->ends_leaf)
            tile_end_leaf(&tile, run, sweep->stack);
    }
}

__attribute__((noinline)) static void sweep_run_any(const Sweep *sweep, int64_t columns)
{
    if (columns <= TILE_COLUMNS / 2)
        sweep_run(sweep, TILE_VECTORS / 2);
    else
        sweep_run(sweep, TILE_VECTORS);
}

static void tile_store_transposed(Tensor out, const float *sums)
{
    for (int64_t i = 0; i < out.rows; i++)
        for (int64_t j = 0; j < out.columns; j++)
            float_row(out, i)[j] = sums[j * TILE_COLUMNS + i];
}

static void weights_stream(const MatmulArgs *piece, Range columns, const LeafRuns *runs, float *panels)
{
    Tensor out = piece->out;
    Tensor b = piece->b;
    int64_t panel_count = ceil_div(out.rows, TILE_COLUMNS);
    int64_t panel_floats = b.columns * TILE_COLUMNS;
    VECTOR_NAME(panels_pack_transposed)(panels, panel_floats, piece->a);

    Sweep sweep = {.runs = runs, .stack = panels + panel_count * panel_floats};
    for (int64_t j = 0; j < out.columns; j += TILE_ROWS) {
        Tensor strip = tensor_slice_columns(out, range_chunk(out.columns, j, TILE_ROWS));
        sweep.weights = operand_create(float_row(b, j), b.stride, 1, strip.columns);
        /* Each sweep prefetches its share of the next rows, so that memory is never idle. */
        sweep.weights.ahead_step = ceil_div(TILE_ROWS, panel_count);
        for (int64_t panel = 0; panel < panel_count; panel++) {
            Range rows = range_chunk(out.rows, panel * TILE_COLUMNS, TILE_COLUMNS);
            sweep.weights.ahead = float_row(b, j + TILE_ROWS + panel * sweep.weights.ahead_step);
            sweep.panel = panels + panel * panel_floats;
            sweep_run_any(&sweep, rows.count);
            tile_store_transposed(tensor_slice_rows(strip, rows), sweep.stack);
        }
    }
}

static Grid strips_plan(Tensor out, const LeafRuns *runs, int threads)
{
    return grid_plan(out, round_up(out.rows, TILE_ROWS), TASK_COLUMNS, threads);
}

const MatmulMethod VECTOR_NAME(streamed_matmul) = {strips_plan, weights_stream};
