/* The register tile, or micro-kernel, under every matmul and attention. Each of its elements is one fma chain, so
 * vectors run across outputs and never along a sum. The cache blocking around it follows Goto and van de Geijn. */
#pragma once

#include "kernels/cpu/common/tasks.h"

enum {
    TILE_ROWS = LANES == 16 ? 8 : 6,
    TILE_VECTORS = LANES == 4 ? 4 : 2, /* of NEON's 32 registers, that leaves four for each operand */
    TILE_COLUMNS = TILE_VECTORS * LANES,
    TILE_FLOATS = TILE_ROWS * TILE_COLUMNS,
    STRIP_ROWS = 48, /* rows that are worked on together: whole tiles and cache lines at every width */
};

typedef struct {
    Vector at[TILE_ROWS][TILE_VECTORS];
} Tile;

/* This is the left operand of a tile. Its element (row, k) is rows[row][k * step]. */
typedef struct {
    const float *rows[TILE_ROWS];
    int64_t step;
    const float *ahead; /* if set, ahead[k * ahead_step] is prefetched along the way, for a later tile */
    int64_t ahead_step;
} Operand;

#define FOR_TILE(row, vector)                         \
    UNROLLED                                          \
    for (int64_t row = 0; (row) < TILE_ROWS; (row)++) \
        UNROLLED                                      \
    for (int64_t vector = 0; (vector) < TILE_VECTORS; (vector)++)

/* Rows past `count` repeat the last one, so that an edge tile reads nothing out of bounds. */
static ALWAYS_INLINE Operand operand_create(const float *first, int64_t row_step, int64_t k_step, int64_t count)
{
    Operand operand = {.step = k_step};
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++)
        operand.rows[row] = first + min_i64(row, count - 1) * row_step;
    return operand;
}

static ALWAYS_INLINE void tile_clear(Tile *tile)
{
    FOR_TILE (row, vector)
        tile->at[row][vector] = (Vector){0};
}

static ALWAYS_INLINE void tile_load(Tile *tile, const float *from, int64_t stride)
{
    FOR_TILE (row, vector)
        tile->at[row][vector] = vector_load(from + row * stride + vector * LANES);
}

static ALWAYS_INLINE void tile_add(Tile *tile, const float *from, int64_t stride)
{
    FOR_TILE (row, vector)
        tile->at[row][vector] += vector_load(from + row * stride + vector * LANES);
}

static ALWAYS_INLINE void tile_store(const Tile *tile, float *to, int64_t stride)
{
    FOR_TILE (row, vector)
        vector_store(to + row * stride + vector * LANES, tile->at[row][vector]);
}

/* Loads one row of the right operand, of which `count` columns remain. */
static ALWAYS_INLINE void columns_load(Vector b[TILE_VECTORS], const float *from, int64_t count)
{
    UNROLLED
    for (int64_t i = 0; i < TILE_VECTORS; i++)
        b[i] = vector_load_some(from + i * LANES, count - i * LANES);
}

/* Advances the chains in the first `vectors` of a row, which is a constant, by one term. */
static ALWAYS_INLINE void tile_vectors_advance(Tile *tile, int row, int vectors, float a, const Vector b[TILE_VECTORS])
{
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
#if VECTOR_LANES == 8 && defined(__FMA__)
        /* The tile needs 15 of AVX2's 16 registers. Left to reorder and rename these, GCC spills in the inner loop. */
        __asm__ volatile("vfmadd231ps %2, %1, %0"
                         : "+x"(tile->at[row][vector])
                         : "x"(vector_broadcast(a)), "x"(b[vector]));
#elif VECTOR_LANES == 4 && defined(__aarch64__)
        /* Though NEON has registers to spare, GCC and Clang both spill unless these stay in order. */
        __asm__ volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(tile->at[row][vector]) : "w"(a), "w"(b[vector]));
#else
        tile->at[row][vector] = vector_fma(vector_broadcast(a), b[vector], tile->at[row][vector]);
#endif
    }
}

static ALWAYS_INLINE void tile_row_advance(Tile *tile, int row, float a, const Vector b[TILE_VECTORS])
{
    tile_vectors_advance(tile, row, TILE_VECTORS, a, b);
}

/* Advances the chains of the first `rows` rows, which is a constant, by one term. */
static ALWAYS_INLINE void tile_rows_advance(Tile *tile, int rows, const Operand *a, int64_t k,
                                            const Vector b[TILE_VECTORS])
{
    UNROLLED
    for (int row = 0; row < rows; row++)
        tile_row_advance(tile, row, a->rows[row][k * a->step], b);
}

static ALWAYS_INLINE void tile_advance(Tile *tile, const Operand *a, int64_t k, const float *b)
{
    Vector b_row[TILE_VECTORS];
    columns_load(b_row, b, TILE_COLUMNS);
    tile_rows_advance(tile, TILE_ROWS, a, k, b_row);
}

/* Advances every chain over the `inner` range of k. `b` is the right operand's row for the first k. */
static ALWAYS_INLINE void tile_multiply(Tile *tile, const Operand *a, Range inner, const float *b, int64_t b_step)
{
    enum { UNROLL = 4 };
    int64_t k = inner.first;
    for (; k + UNROLL <= range_end(inner); k += UNROLL) {
        if (a->ahead_step)
            __builtin_prefetch(a->ahead + k * a->ahead_step, 0, 2);
        UNROLLED
        for (int i = 0; i < UNROLL; i++, b += b_step)
            tile_advance(tile, a, k + i, b);
    }
    for (; k < range_end(inner); k++, b += b_step)
        tile_advance(tile, a, k, b);
}

/* The same for a tile whose columns all lie in its first vector, as those of a LoRA adapter's rank may. */
static ALWAYS_INLINE void tile_multiply_narrow(Tile *tile, const Operand *a, Range inner, const float *b)
{
    PRAGMA(GCC unroll 4)
    for (int64_t k = inner.first; k < range_end(inner); k++, b += TILE_COLUMNS) {
        UNROLLED
        for (int row = 0; row < TILE_ROWS; row++)
            tile->at[row][0] =
                vector_fma(vector_broadcast(a->rows[row][k * a->step]), vector_load(b), tile->at[row][0]);
    }
}

/* A packed right operand is a row of panels, each TILE_COLUMNS wide and `panel_floats` long, padded with zeros.
 * These fill the first rows of the panels from a [K, N] tensor, and from an [N, K] one. */
void VECTOR_NAME(panels_pack)(float *panels, int64_t panel_floats, Tensor b);
void VECTOR_NAME(panels_pack_transposed)(float *panels, int64_t panel_floats, Tensor b);

/* The same from a rectangle of [K, N] weights that lie in panels of their stored type, which it dequantizes. */
void VECTOR_NAME(panels_pack_stored)(float *panels, int64_t panel_floats, Tensor b, Range rows, Range columns);

/* Packs one panel from the first `inner` floats of each of its columns, and prefetches the columns `ahead`. */
void VECTOR_NAME(panel_gather)(float *panel, const float *const columns[TILE_COLUMNS],
                               const float *const ahead[TILE_COLUMNS], int64_t inner);

static ALWAYS_INLINE void floats_prefetch(const float *first, int64_t count)
{
    for (int64_t i = 0; i < count; i += CACHE_LINE_FLOATS)
        __builtin_prefetch(first + i, 0, 2);
}

/* A grid divides a matrix into rectangles, one for each task. */
typedef struct {
    int64_t rows, columns;
    int64_t task_rows, task_columns;
    int64_t tasks;
} Grid;

/* Plans as few tasks as the limits allow, of even size, but enough to keep every thread equally busy. */
static inline Grid grid_plan(Tensor out, int64_t max_rows, int64_t max_columns, int threads)
{
    Grid grid = {.rows = out.rows, .columns = out.columns};
    int64_t across = ceil_div(max_i64(1, out.columns), max_columns / TILE_COLUMNS * TILE_COLUMNS);
    int64_t down = ceil_div(max_i64(1, out.rows), max_rows / TILE_ROWS * TILE_ROWS);

    while (across * down % threads != 0 && across * down < 8 * (int64_t)threads) {
        bool tall = out.rows / down >= 2 * out.columns / across;
        if (tall)
            down++;
        else
            across++;
    }
    grid.task_rows = round_up(ceil_div(max_i64(1, out.rows), down), TILE_ROWS);
    grid.task_columns = round_up(ceil_div(max_i64(1, out.columns), across), TILE_COLUMNS);
    grid.tasks = ceil_div(out.rows, grid.task_rows) * ceil_div(out.columns, grid.task_columns);
    return grid;
}

static inline Range grid_rows(const Grid *grid, int64_t task)
{
    return range_chunk(grid->rows, task / ceil_div(grid->columns, grid->task_columns) * grid->task_rows,
                       grid->task_rows);
}

static inline Range grid_columns(const Grid *grid, int64_t task)
{
    int64_t across = ceil_div(grid->columns, grid->task_columns);
    return range_chunk(grid->columns, task % across * grid->task_columns, grid->task_columns);
}
