/* The weight gradient, accumulator += d_out^T x. A task packs a slab of x, which is a few gradient blocks of tokens,
 * and runs strips of d_out's columns past it. Each tile's chains go from the registers straight into the fixed-point
 * sums, once for each gradient block. */
#include "kernels/common/moe.h"
#include "kernels/cpu/common/reductions.h"
#include "kernels/cpu/matmul/methods.h"

enum {
    SLAB_TOKENS = 2 * GRADIENT_BLOCK_ROWS,
    SLAB_FLOATS = 96 * KIB,
    STRIP_TOKENS = SLAB_TOKENS + 8,

};

typedef struct {
    GradientAccumulator accumulator;
    Range rows, columns; /* the task's part of the accumulator */
    int64_t first_row;   /* the accumulator's row for the first column of d_out */
    int block_count;
    Range blocks[SLAB_TOKENS]; /* counted from the slab's first token */
    Range tokens;
} Slab;

/* Lays each tile's rows out token by token. Copies of eight floats overlap, and the next token mends the excess. */
static void strip_pack(float *strip, Tensor d_out)
{
    enum { TOKENS_AHEAD = 16 };
    for (int64_t token = 0; token < d_out.rows; token++) {
        const float *row = float_row(d_out, token);
        floats_prefetch(row + TOKENS_AHEAD * d_out.stride, STRIP_ROWS + 1);
        float padded[STRIP_ROWS + 8];
        if (d_out.columns < STRIP_ROWS + 8) {
            UNROLLED
            for (int64_t i = 0; i < STRIP_ROWS; i += LANES)
                vector_store(padded + i, vector_load_some(row + i, d_out.columns - i));
            row = padded;
        }
        UNROLLED
        for (int64_t i = 0; i < STRIP_ROWS; i += TILE_ROWS)
            memcpy(strip + i * STRIP_TOKENS + token * TILE_ROWS, row + i, 8 * sizeof(float));
    }
}

/* This is for tiles at an edge, and for chains that are large or not finite. */
static void tile_accumulate_slowly(const Slab *slab, const float *chains, int64_t i, int64_t j)
{
    for (int64_t row = 0; row < min_i64(TILE_ROWS, range_end(slab->rows) - i); row++)
        for (int64_t lane = 0; lane < TILE_COLUMNS; lane += LANES)
            accumulator_add_some(&slab->accumulator, (i + row) * slab->accumulator.sums.stride + j + lane,
                                 chains + row * TILE_COLUMNS + lane, range_end(slab->columns) - j - lane);
}

/* This is a function of its own, so that nothing competes with the tile for registers. */
__attribute__((noinline)) static void block_multiply(float *chains, const float *strip, const float *panel,
                                                     int64_t tokens)
{
    Operand a = operand_create(strip, 1, TILE_ROWS, TILE_ROWS);
    Tile tile;
    tile_clear(&tile);
    tile_multiply(&tile, &a, (Range){0, tokens}, panel, TILE_COLUMNS);
    tile_store(&tile, chains, TILE_COLUMNS);
}

__attribute__((noinline)) static void block_multiply_narrow(float *chains, const float *strip, const float *panel,
                                                            int64_t tokens)
{
    Operand a = operand_create(strip, 1, TILE_ROWS, TILE_ROWS);
    Tile tile;
    tile_clear(&tile);
    tile_multiply_narrow(&tile, &a, (Range){0, tokens}, panel);
    tile_store(&tile, chains, TILE_COLUMNS);
}

static void tile_run(const Slab *slab, const float *strip, const float *panel, int64_t i, int64_t j)
{
    int64_t stride = slab->accumulator.sums.stride;
    int64_t *sums = integer_row(slab->accumulator.sums, i) + j;
    for (int64_t row = 0; row < TILE_ROWS; row++)
        floats_prefetch((const float *)(sums + row * stride), 2 * (int64_t)TILE_COLUMNS);
    bool whole = i + TILE_ROWS <= range_end(slab->rows) && j + TILE_COLUMNS <= range_end(slab->columns);
    void (*multiply)(float *, const float *, const float *, int64_t) =
        range_end(slab->columns) - j > LANES ? block_multiply : block_multiply_narrow;
    for (const Range *block = slab->blocks; block < slab->blocks + slab->block_count; block++) {
        _Alignas(Vector) float chains[TILE_FLOATS];
        multiply(chains, strip + block->first * TILE_ROWS, panel + block->first * TILE_COLUMNS, block->count);
        if (whole && accumulator_fits_fast_path(&slab->accumulator, chains, TILE_FLOATS)) {
            FOR_TILE (row, vector)
                accumulator_add_fast(sums + row * stride + vector * LANES,
                                     chains + row * TILE_COLUMNS + vector * LANES);
        } else {
            tile_accumulate_slowly(slab, chains, i, j);
        }
    }
}

static void slab_multiply(const Slab *slab, const WeightGradientArgs *args, float *panels)
{
    float *strip = panels + SLAB_FLOATS;
    Tensor d_out = tensor_slice_rows(args->d_out, slab->tokens);
    VECTOR_NAME(panels_pack)
    (panels, slab->tokens.count * TILE_COLUMNS,
     tensor_slice_columns(tensor_slice_rows(args->x, slab->tokens), slab->columns));
    for (int64_t first = slab->rows.first; first < range_end(slab->rows); first += STRIP_ROWS) {
        Range rows = range_chunk(range_end(slab->rows), first, STRIP_ROWS);
        strip_pack(strip,
                   tensor_slice_columns(d_out, range_chunk(d_out.columns, first - slab->first_row, d_out.columns)));
        /* Each tile prefetches a part of the next strip. */
        const float *next = float_row(d_out, 0) + range_end(rows) - slab->first_row;
        int64_t share = ceil_div(d_out.rows, STRIP_ROWS / TILE_ROWS * ceil_div(slab->columns.count, TILE_COLUMNS));
        for (int64_t i = 0; i < rows.count; i += TILE_ROWS) {
            for (int64_t j = 0; j < slab->columns.count; j += TILE_COLUMNS) {
                for (int64_t token = 0; token < share; token++, next += d_out.stride)
                    floats_prefetch(next, STRIP_ROWS + 1);
                tile_run(slab, strip + i * STRIP_TOKENS, panels + j * slab->tokens.count, first + i,
                         slab->columns.first + j);
            }
        }
    }
}

/* Appends a gradient block to the slab. A slab that has no capacity for it is first multiplied and emptied. */
static void slab_extend(Slab *slab, const WeightGradientArgs *args, Range block, float *panels)
{
    int64_t max_tokens = min_i64(SLAB_TOKENS, SLAB_FLOATS / round_up(slab->columns.count, TILE_COLUMNS));
    if (slab->tokens.count + block.count > max_tokens) {
        slab_multiply(slab, args, panels);
        slab->tokens = (Range){block.first, 0};
        slab->block_count = 0;
    }
    if (block.count)
        slab->blocks[slab->block_count++] = (Range){slab->tokens.count, block.count};
    slab->tokens.count += block.count;
}

void VECTOR_NAME(weight_gradient_task)(const WeightGradientArgs *args, Range rows, Range columns, float *scratch)
{
    Slab slab = {.accumulator = args->accumulator, .rows = rows, .columns = columns};
    while (range_end(slab.tokens) < args->x.rows)
        slab_extend(&slab, args, gradient_block_at(args->x, range_end(slab.tokens)), scratch);
    slab_multiply(&slab, args, scratch);
}

void VECTOR_NAME(expert_gradient_task)(const GroupedWeightGradientArgs *args, int64_t expert, Range rows, Range columns,
                                       float *scratch)
{
    const ExpertGroups *groups = &args->groups;
    WeightGradientArgs all = {args->accumulator, args->d_out, args->x};
    int64_t first_row = expert * args->d_out.columns;
    Slab slab = {
        .accumulator = args->accumulator,
        .rows = {first_row + rows.first, rows.count},
        .columns = columns,
        .first_row = first_row,
        .tokens = {expert_rows(groups, expert).first, 0},
    };
    for (int64_t block = expert * groups->blocks; block < (expert + 1) * groups->blocks; block++)
        slab_extend(&slab, &all, expert_block_rows(groups, block, 1), scratch);
    if (slab.tokens.count)
        slab_multiply(&slab, &all, scratch);
}
