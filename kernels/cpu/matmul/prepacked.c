/* The matmul of inference: out = a b^T, where the weights b lie in panels of their stored type, quantized or not.
 * Nothing is packed: tiles read a panel as it lies, and upcast it in registers. A thread's panels follow one another
 * in memory, so decoding streams the weights once, and a prefill prefetches the next panel while it works on this
 * one. */
#include "kernels/cpu/matmul/methods.h"

enum {
    BAND_FLOATS = 96 * KIB, /* a band is the rows of a that stay in the level 2 cache while panels pass */
    MIN_BAND_ROWS = 64,
    STREAM_BYTES_AHEAD = 2 * KIB, /* twice as far is a tenth slower on Zen 3 */
    PANEL_TILES = PANEL_ROWS / TILE_COLUMNS,
    THIN_ROWS = 2, /* so few have too few chains to hide an fma's latency, unless a sweep spans the whole panel */
};

/* A sweep takes one tile through the whole of K. */
typedef struct {
    const LeafRuns *runs;
    Operand a;
    const char *b;
    const float *scales; /* FP8's, for the first group of columns */
    int64_t scale_phase;
    const char *ahead; /* at each k, ahead[k * ahead_step] is prefetched */
    int64_t ahead_step;
    float *stack; /* the result is left at its bottom */
} Sweep;

/* A pair of bf16 is upcast with one shift and one mask, so of two vectors one takes the even columns and the other
 * the odd ones. */
static ALWAYS_INLINE void columns_upcast(Vector floats[TILE_VECTORS], DType dtype, const void *from,
                                         const float *scales)
{
    if (dtype == DTYPE_BF16) {
        UNROLLED
        for (int64_t i = 0; i < TILE_VECTORS; i += 2) {
            Words pairs = *(const UnalignedWords *)((const uint16_t *)from + i * LANES);
            floats[i] = (Vector)(pairs << 16);
            floats[i + 1] = (Vector)(pairs & 0xffff0000u);
        }
        return;
    }
    UNROLLED
    for (int64_t i = 0; i < TILE_VECTORS; i++) {
        floats[i] = vector_load_stored(dtype, from, i * LANES);
        if (dtype == DTYPE_FP8)
            floats[i] *= vector_load(scales + i * LANES);
    }
}

/* Runs `tiles` neighbouring tiles of `rows` rows each, whose chains lie one below another in the registers. */
static ALWAYS_INLINE void sweep_run(const Sweep *sweep, DType dtype, int rows, int tiles)
{
    Operand a = sweep->a;
    int64_t step = PANEL_ROWS * dtype_size(dtype);
    Tile tile;
    tile_clear(&tile);
    for (const LeafRun *run = sweep->runs->runs; run < sweep->runs->runs + sweep->runs->count; run++) {
        const char *b = sweep->b + run->inner.first * step;
        const char *ahead = sweep->ahead + run->inner.first * sweep->ahead_step;
        PRAGMA(GCC unroll 4)
        for (int64_t k = run->inner.first; k < range_end(run->inner); k++, b += step, ahead += sweep->ahead_step) {
            __builtin_prefetch(ahead, 0, 2);
            uint64_t group = dtype == DTYPE_FP8 ? (uint64_t)(sweep->scale_phase + k) / SCALE_GROUP_COLUMNS : 0;
            UNROLLED
            for (int i = 0; i < tiles; i++) {
                Vector floats[TILE_VECTORS];
                columns_upcast(floats, dtype, b + i * step / PANEL_TILES,
                               sweep->scales + group * PANEL_ROWS + (int64_t)i * TILE_COLUMNS);
                UNROLLED
                for (int row = 0; row < rows; row++)
                    tile_row_advance(&tile, i * rows + row, a.rows[row][k], floats);
            }
        }
        if (run->ends_leaf)
            tile_end_leaf(&tile, run, sweep->stack);
    }
}

/* Few rows take a lower tile, whose arithmetic keeps up with memory. */
static ALWAYS_INLINE void sweep_run_rows(const Sweep *sweep, DType dtype, int64_t rows)
{
    if (rows <= THIN_ROWS)
        sweep_run(sweep, dtype, THIN_ROWS, PANEL_TILES);
    else if (rows <= 4)
        sweep_run(sweep, dtype, 4, 1);
    else
        sweep_run(sweep, dtype, TILE_ROWS, 1);
}

/* Each call passes a constant type, so that the compiler specialises the inner loop for it. */
__attribute__((noinline)) static void sweep_run_any(const Sweep *sweep, DType dtype, int64_t rows)
{
    if (dtype == DTYPE_BF16)
        sweep_run_rows(sweep, DTYPE_BF16, rows);
    else if (dtype == DTYPE_F16)
        sweep_run_rows(sweep, DTYPE_F16, rows);
    else if (dtype == DTYPE_I8)
        sweep_run_rows(sweep, DTYPE_I8, rows);
    else if (dtype == DTYPE_FP8)
        sweep_run_rows(sweep, DTYPE_FP8, rows);
    else
        sweep_run_rows(sweep, DTYPE_F32, rows);
}

/* Stores a row of a tile, and undoes the order in which columns_upcast leaves bf16 columns. */
static void row_store(float *restrict out, const float *restrict sums, DType dtype, int64_t count)
{
    float ordered[TILE_COLUMNS];
    if (dtype == DTYPE_BF16) {
        for (int64_t j = 0; j < TILE_COLUMNS; j += LANES + LANES) {
            for (int64_t i = 0; i < LANES; i++) {
                ordered[j + 2 * i] = sums[j + i];
                ordered[j + 2 * i + 1] = sums[j + LANES + i];
            }
        }
        sums = ordered;
    }
    UNROLLED
    for (int64_t j = 0; j < TILE_COLUMNS; j += LANES)
        vector_store_some(out + j, vector_load(sums + j), count - j);
}

/* `args` holds one panel of b, and its columns of `out`. */
static void panel_multiply(const MatmulArgs *args, Range columns, const LeafRuns *runs, float *stack)
{
    ASSERT(args->b_transposed && !args->accumulates);
    Tensor out = args->out;
    int64_t size = dtype_size(args->b.dtype);
    int64_t sweeps = out.rows <= THIN_ROWS ? 1 : ceil_div(out.rows, TILE_ROWS) * PANEL_TILES;
    const char *panel = (const char *)args->b.data + panel_offset(args->b, 0, 0) * size;
    /* Each sweep does a part of the prefetching, so that memory is never idle. */
    Sweep sweep = {.runs = runs,
                   .scale_phase = args->b.scale_phase,
                   .ahead = panel + (sweeps == 1 ? STREAM_BYTES_AHEAD : tensor_bytes(args->b)),
                   .ahead_step = ceil_div(PANEL_ROWS * size, sweeps),
                   .stack = stack};
    for (int64_t i = 0; i < out.rows; i += TILE_ROWS) {
        int64_t rows = min_i64(TILE_ROWS, out.rows - i);
        sweep.a = operand_create(float_row(args->a, i), args->a.stride, 1, rows);
        /* Another core may have read these last, and must give them up. */
        for (int64_t row = i; row < i + rows; row++)
            for (int64_t j = 0; j < out.columns; j += CACHE_LINE_FLOATS)
                __builtin_prefetch(float_row(out, row) + j, 1);
        int64_t tiles = rows <= THIN_ROWS ? PANEL_TILES : 1;
        for (int64_t j = 0; j < out.columns; sweep.ahead += sweep.ahead_step * runs->inner) {
            sweep.b = panel + j * size;
            sweep.scales = (const float *)args->b.data + j;
            sweep_run_any(&sweep, args->b.dtype, rows);
            for (int64_t tile = 0; tile < tiles; tile++, j += TILE_COLUMNS)
                for (int64_t row = 0; row < rows; row++)
                    row_store(float_row(out, i + row) + j, stack + (tile * THIN_ROWS + row) * TILE_COLUMNS,
                              args->b.dtype, out.columns - j);
        }
    }
}

static Grid bands_plan(Tensor out, const LeafRuns *runs, int threads)
{
    int64_t bands = ceil_div(out.rows, max_i64(MIN_BAND_ROWS, BAND_FLOATS / runs->inner));
    int64_t band_rows = round_up(ceil_div(out.rows, bands), TILE_ROWS);
    return (Grid){.rows = out.rows,
                  .columns = out.columns,
                  .task_rows = band_rows,
                  .task_columns = PANEL_ROWS,
                  .tasks = ceil_div(out.rows, band_rows) * ceil_div(out.columns, PANEL_ROWS)};
}

const MatmulMethod VECTOR_NAME(prepacked_matmul) = {bands_plan, panel_multiply};
