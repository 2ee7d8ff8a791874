/* sink += d_out^T x. A task packs a slab of x, a few blocks of tokens deep, and runs strips of d_out's columns past it.
 * Each tile's chains go from the registers straight into the integers, once per block. */
#include "kernels/common/moe.h"
#include "kernels/cpu/reductions.h"
#include "kernels/cpu/tile.h"

enum {
    SLAB_TOKENS = 2 * GRADIENT_BLOCK_ROWS,
    SLAB_FLOATS = 96 * KIB,
    STRIP_DEPTH = SLAB_TOKENS + 8,
    TASK_MAX_ROWS = 768,
    TASK_MAX_COLUMNS = 256,
};

typedef struct {
    GradientAccumulator sink;
    Range rows, columns; /* of the sink */
    int64_t first_row;   /* of the sink: the one for the first column of d_out */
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
            memcpy(strip + i * STRIP_DEPTH + token * TILE_ROWS, row + i, 8 * sizeof(float));
    }
}

/* For tiles at an edge, and chains that are large or not finite. */
static void tile_sink_slowly(const Slab *slab, const float *chains, int64_t i, int64_t j)
{
    for (int64_t row = 0; row < min_i64(TILE_ROWS, range_end(slab->rows) - i); row++)
        for (int64_t lane = 0; lane < TILE_COLUMNS; lane += LANES)
            sink_add_some(&slab->sink, (i + row) * slab->sink.sums.stride + j + lane,
                          chains + row * TILE_COLUMNS + lane, range_end(slab->columns) - j - lane);
}

/* A function of its own, so that nothing competes with the tile for registers. */
__attribute__((noinline)) static void block_multiply(float *chains, const float *strip, const float *panel,
                                                     int64_t tokens)
{
    Factor a = factor_of(strip, 1, TILE_ROWS, TILE_ROWS);
    Tile tile;
    tile_clear(&tile);
    tile_multiply(&tile, &a, (Range){0, tokens}, panel, TILE_COLUMNS);
    tile_store(&tile, chains, TILE_COLUMNS);
}

static void tile_run(const Slab *slab, const float *strip, const float *panel, int64_t i, int64_t j)
{
    int64_t stride = slab->sink.sums.stride;
    int64_t *sums = integer_row(slab->sink.sums, i) + j;
    for (int64_t row = 0; row < TILE_ROWS; row++)
        floats_prefetch((const float *)(sums + row * stride), 2 * (int64_t)TILE_COLUMNS);
    bool whole = i + TILE_ROWS <= range_end(slab->rows) && j + TILE_COLUMNS <= range_end(slab->columns);
    for (const Range *block = slab->blocks; block < slab->blocks + slab->block_count; block++) {
        _Alignas(Vector) float chains[TILE_FLOATS];
        block_multiply(chains, strip + block->first * TILE_ROWS, panel + block->first * TILE_COLUMNS, block->count);
        if (whole && sink_takes_quickly(&slab->sink, chains, TILE_FLOATS)) {
            FOR_TILE (row, vector)
                sink_add_quickly(sums + row * stride + vector * LANES, chains + row * TILE_COLUMNS + vector * LANES);
        } else {
            tile_sink_slowly(slab, chains, i, j);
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
        /* The tiles share out the fetching of the next strip. */
        const float *next = float_row(d_out, 0) + range_end(rows) - slab->first_row;
        int64_t share = ceil_div(d_out.rows, STRIP_ROWS / TILE_ROWS * ceil_div(slab->columns.count, TILE_COLUMNS));
        for (int64_t i = 0; i < rows.count; i += TILE_ROWS) {
            for (int64_t j = 0; j < slab->columns.count; j += TILE_COLUMNS) {
                for (int64_t token = 0; token < share; token++, next += d_out.stride)
                    floats_prefetch(next, STRIP_ROWS + 1);
                tile_run(slab, strip + i * STRIP_DEPTH, panels + j * slab->tokens.count, first + i,
                         slab->columns.first + j);
            }
        }
    }
}

/* Takes the next block of tokens, once the slab has been multiplied if it has no room for them. */
static void slab_extend(Slab *slab, const WeightGradientArgs *args, Range block, float *panels)
{
    int64_t most_tokens = min_i64(SLAB_TOKENS, SLAB_FLOATS / round_up(slab->columns.count, TILE_COLUMNS));
    if (slab->tokens.count + block.count > most_tokens) {
        slab_multiply(slab, args, panels);
        slab->tokens = (Range){block.first, 0};
        slab->block_count = 0;
    }
    if (block.count)
        slab->blocks[slab->block_count++] = (Range){slab->tokens.count, block.count};
    slab->tokens.count += block.count;
}

void VECTOR_NAME(weight_gradient)(Backend *backend, const WeightGradientArgs *args)
{
    Grid grid = grid_plan(args->accumulator.sums, TASK_MAX_ROWS, TASK_MAX_COLUMNS, backend->threads);
    FOR_TASKS (task, backend, grid.tasks) {
        Slab slab = {.sink = args->accumulator, .rows = grid_rows(&grid, task), .columns = grid_columns(&grid, task)};
        while (range_end(slab.tokens) < args->x.rows)
            slab_extend(&slab, args, gradient_block_at(args->x, range_end(slab.tokens)), thread_scratch(backend));
        slab_multiply(&slab, args, thread_scratch(backend));
    }
}

void VECTOR_NAME(expert_gradient)(Backend *backend, const GroupedWeightGradientArgs *args)
{
    const ExpertGroups *groups = &args->groups;
    WeightGradientArgs all = {args->accumulator, args->d_out, args->x};
    Tensor matrix = tensor_shape(DTYPE_I64, args->d_out.columns, args->x.columns);
    Grid grid = grid_plan(matrix, TASK_MAX_ROWS, TASK_MAX_COLUMNS, backend->threads);
    FOR_TASKS (task, backend, groups->experts * grid.tasks) {
        int64_t expert = task / grid.tasks;
        Slab slab = {.sink = args->accumulator,
                     .rows = grid_rows(&grid, task % grid.tasks),
                     .columns = grid_columns(&grid, task % grid.tasks),
                     .first_row = expert * matrix.rows,
                     .tokens = {group_rows(groups, expert).first, 0}};
        slab.rows.first += slab.first_row;
        for (int64_t block = expert * groups->blocks; block < (expert + 1) * groups->blocks; block++)
            slab_extend(&slab, &all, groups_span(groups, block, 1), thread_scratch(backend));
        if (slab.tokens.count)
            slab_multiply(&slab, &all, thread_scratch(backend));
    }
}
