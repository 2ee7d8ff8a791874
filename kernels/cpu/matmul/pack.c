/* Packing, which copies the right operand of a matmul into the order in which tiles read it. */
#include "kernels/cpu/matmul/tile.h"

enum { SQUARE = LANES < 8 ? LANES : 8 };

/* This is a row or a column of the square that is transposed in registers. */
typedef float Side __attribute__((vector_size(4 * SQUARE), aligned(4), may_alias));
typedef int32_t SideIndices __attribute__((vector_size(4 * SQUARE)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (SideIndices){__VA_ARGS__})
#endif

void VECTOR_NAME(panels_pack)(float *panels, int64_t panel_floats, Tensor b)
{
    enum { ROWS_AHEAD = 8 };
    for (int64_t k = 0; k < b.rows; k++) {
        const float *row = float_row(b, k);
        floats_prefetch(row + ROWS_AHEAD * b.stride, b.columns);
        float *panel_row = panels + k * TILE_COLUMNS;
        for (int64_t j = 0; j < b.columns; j += TILE_COLUMNS, panel_row += panel_floats) {
            UNROLLED
            for (int64_t i = 0; i < TILE_COLUMNS; i += LANES)
                vector_store(panel_row + i, vector_load_some(row + j + i, b.columns - j - i));
        }
    }
}

#if VECTOR_LANES == 4
/* Transposes in two rounds of swaps: single floats, and pairs. */
static ALWAYS_INLINE void square_transpose(float *to, const Side rows[SQUARE])
{
    Side singles[SQUARE];
    UNROLLED
    for (int64_t i = 0; i < SQUARE; i += 2) {
        singles[i] = SHUFFLE(rows[i], rows[i + 1], 0, 4, 2, 6);
        singles[i + 1] = SHUFFLE(rows[i], rows[i + 1], 1, 5, 3, 7);
    }
    UNROLLED
    for (int64_t i = 0; i < SQUARE / 2; i++) {
        *(Side *)(to + i * TILE_COLUMNS) = SHUFFLE(singles[i], singles[i + 2], 0, 1, 4, 5);
        *(Side *)(to + (i + 2) * TILE_COLUMNS) = SHUFFLE(singles[i], singles[i + 2], 2, 3, 6, 7);
    }
}
#else
/* Transposes in three rounds of swaps: single floats, pairs, and halves. */
static ALWAYS_INLINE void square_transpose(float *to, const Side rows[SQUARE])
{
    Side singles[SQUARE];
    Side pairs[SQUARE];
    UNROLLED
    for (int64_t i = 0; i < SQUARE; i += 2) {
        Side even = rows[i];
        Side odd = rows[i + 1];
        singles[i] = SHUFFLE(even, odd, 0, 8, 1, 9, 4, 12, 5, 13);
        singles[i + 1] = SHUFFLE(even, odd, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED
    for (int i = 0; i < SQUARE; i += 2) {
        int source = i / 4 * 4 + i % 4 / 2;
        pairs[i] = SHUFFLE(singles[source], singles[source + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        pairs[i + 1] = SHUFFLE(singles[source], singles[source + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLLED
    for (int64_t i = 0; i < SQUARE / 2; i++) {
        *(Side *)(to + i * TILE_COLUMNS) = SHUFFLE(pairs[i], pairs[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(Side *)(to + (i + 4) * TILE_COLUMNS) = SHUFFLE(pairs[i], pairs[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}
#endif

void VECTOR_NAME(panels_pack_transposed)(float *panels, int64_t panel_floats, Tensor b)
{
    for (int64_t j = 0; j < round_up(b.rows, TILE_COLUMNS); j += SQUARE) {
        float *columns = panels + j / TILE_COLUMNS * panel_floats + j % TILE_COLUMNS;
        int64_t k = 0;
        for (; j + SQUARE <= b.rows && k + SQUARE <= b.columns; k += SQUARE) {
            const float *square = float_row(b, j) + k;
            for (int64_t i = 0; i < SQUARE && k % CACHE_LINE_FLOATS == 0; i++)
                __builtin_prefetch(square + (SQUARE + i) * b.stride, 0, 2);
            Side rows[SQUARE];
            UNROLLED
            for (int64_t i = 0; i < SQUARE; i++)
                rows[i] = *(const Side *)(square + i * b.stride);
            square_transpose(columns + k * TILE_COLUMNS, rows);
        }
        for (; j >= b.rows && k < b.columns; k++)
            *(Side *)(columns + k * TILE_COLUMNS) = (Side){0};
        for (; k < b.columns; k++)
            for (int64_t i = 0; i < SQUARE; i++)
                columns[k * TILE_COLUMNS + i] = j + i < b.rows ? float_row(b, j + i)[k] : 0.0f;
    }
}

/* Dequantizes some columns of the panel of b that starts at `row`, into [columns, PANEL_ROWS] floats. */
static void stored_columns_upcast(float *floats, Tensor b, int64_t row, Range columns)
{
    int64_t size = dtype_size(b.dtype);
    int64_t first = panel_offset(b, row, columns.first);
    const char *next_panel = (const char *)b.data + panel_offset(b, row + PANEL_ROWS, columns.first) * size;
    for (int64_t j = 0; j < columns.count; j++) {
        const float *scales = b.dtype >= DTYPE_I8 ? panel_scale(b, row, columns.first + j) : NULL;
        UNROLLED
        for (int64_t i = 0; i < PANEL_ROWS; i += LANES) {
            int64_t at = j * PANEL_ROWS + i;
            __builtin_prefetch(next_panel + at * size, 0, 2);
            Vector values = vector_load_stored(b.dtype, b.data, first + at);
            vector_store(floats + at, scales ? values * vector_load(scales + i) : values);
        }
    }
}

/* A stored panel is column-major, so each piece of it is upcast into the level 1 cache and transposed from there. */
void VECTOR_NAME(panels_pack_stored)(float *panels, int64_t panel_floats, Tensor b, Range rows, Range columns)
{
    float floats[TILE_COLUMNS * PANEL_ROWS];
    for (int64_t row = rows.first / PANEL_ROWS * PANEL_ROWS; row < range_end(rows); row += PANEL_ROWS) {
        Range wanted = range_intersect(rows, (Range){row, PANEL_ROWS});
        float *panel = panels + (wanted.first - rows.first) * TILE_COLUMNS;
        for (int64_t column = columns.first; column < range_end(columns); column += TILE_COLUMNS) {
            Range piece = range_chunk(range_end(columns), column, TILE_COLUMNS);
            stored_columns_upcast(floats, b, row, piece);
            Tensor transposed = tensor_shape(DTYPE_F32, piece.count, PANEL_ROWS);
            transposed.data = floats;
            transposed = tensor_slice_columns(transposed, (Range){wanted.first - row, wanted.count});
            VECTOR_NAME(panels_pack_transposed)(panel, panel_floats, transposed);
            panel += panel_floats;
        }
    }
}

void VECTOR_NAME(panel_gather)(float *panel, const float *const columns[TILE_COLUMNS],
                               const float *const ahead[TILE_COLUMNS], int64_t inner)
{
    for (int64_t j = 0; j < TILE_COLUMNS; j += SQUARE) {
        int64_t k = 0;
        for (; k + SQUARE <= inner; k += SQUARE) {
            for (int64_t i = j; i < j + SQUARE && k % CACHE_LINE_FLOATS == 0; i++)
                __builtin_prefetch(ahead[i] + k, 0, 2);
            Side rows[SQUARE];
            UNROLLED
            for (int64_t i = 0; i < SQUARE; i++)
                rows[i] = *(const Side *)(columns[j + i] + k);
            square_transpose(panel + k * TILE_COLUMNS + j, rows);
        }
        for (; k < inner; k++)
            for (int64_t i = j; i < j + SQUARE; i++)
                panel[k * TILE_COLUMNS + i] = columns[i][k];
    }
}
