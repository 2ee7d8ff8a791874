/* Attention for one row at a time, straight from the paged cache. A tile's rows are query heads that share their keys,
 * so each key and value comes from memory once. Keys are transposed a block at a time on their way through the level 1
 * cache, which costs less than fetching them. No key that the row does not see is read. */
#include "kernels/cpu/attention.h"

enum { TILE_HEADS = 4, BLOCK_KEYS = TILE_COLUMNS };

/* One row's queries, and the keys that they see. */
typedef struct {
    const Head *head;
    Tensor q; /* a row for each head */
    Tensor k, v;
    Range seen;
} Group;

/* Keys or values. The processor cannot foresee the next page, so the next block is fetched while this one is used. */
typedef struct {
    int64_t first;
    Range seen;
    const float *vectors[BLOCK_KEYS]; /* those that are not seen repeat one that is */
} Block;

/* Blocks start at multiples of their size. This is the one that holds `key`. */
static void block_find(Block *block, const Group *group, Tensor tensor, int64_t key)
{
    const AttentionMetadata *keys = &group->head->args->metadata;
    block->first = key / BLOCK_KEYS * BLOCK_KEYS;
    block->seen = range_intersect((Range){block->first, BLOCK_KEYS}, group->seen);
    const float *stand_in = float_row(tensor, key_row(keys, group->head->segment, key));
    for (int64_t i = 0; i < BLOCK_KEYS; i++)
        block->vectors[i] = stand_in;
    for (key = block->seen.first; key < range_end(block->seen);) {
        const float *vector = float_row(tensor, key_row(keys, group->head->segment, key));
        int64_t page_end = key + keys->kv_block_size - (group->head->segment.first_key + key) % keys->kv_block_size;
        for (; key < min_i64(page_end, range_end(block->seen)); key++, vector += tensor.stride)
            block->vectors[key - block->first] = vector;
    }
}

__attribute__((noinline)) static void block_score(const Group *group, const Block *keys, const Block *next)
{
    const Workspace *work = &group->head->work;
    float *panel = work->key_panels.data;
    VECTOR_NAME(panel_gather)(panel, keys->vectors, next->vectors, group->q.columns);
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Factor a = factor_of(float_row(group->q, i), group->q.stride, 1, group->q.rows - i);
        Tile tile;
        tile_clear(&tile);
        for (int64_t k = 0; k < group->q.columns; k++) {
            Vector b_row[TILE_VECTORS];
            columns_load(b_row, panel + k * TILE_COLUMNS, TILE_COLUMNS);
            tile_rows_advance(&tile, TILE_HEADS, &a, k, b_row);
        }
        tile_store(&tile, float_row(work->scores, i) + keys->first, work->scores.stride);
    }
}

static ALWAYS_INLINE void tile_mix(Tile *tile, const Factor *a, const Block *values, const Block *next, Range columns)
{
    for (int64_t key = values->seen.first - values->first; key < range_end(values->seen) - values->first; key++) {
        floats_prefetch(next->vectors[key] + columns.first, TILE_COLUMNS);
        Vector b_row[TILE_VECTORS];
        columns_load(b_row, values->vectors[key] + columns.first, columns.count);
        tile_rows_advance(tile, TILE_HEADS, a, key, b_row);
    }
}

__attribute__((noinline)) static void block_mix(const Group *group, const Block *values, const Block *next)
{
    const Workspace *work = &group->head->work;
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Factor a = factor_of(float_row(work->scores, i) + values->first, work->scores.stride, 1, group->q.rows - i);
        for (int64_t j = 0; j < group->q.columns; j += TILE_COLUMNS) {
            Tile tile;
            tile_load(&tile, float_row(work->result, i) + j, work->result.stride);
            if (j + TILE_COLUMNS <= group->q.columns)
                tile_mix(&tile, &a, values, next, (Range){j, TILE_COLUMNS});
            else
                tile_mix(&tile, &a, values, next, (Range){j, group->q.columns - j});
            tile_store(&tile, float_row(work->result, i) + j, work->result.stride);
        }
    }
}

/* After the last block of `tensor` comes the first of `following`. */
static ALWAYS_INLINE void blocks_visit(const Group *group, Tensor tensor, Tensor following,
                                       void (*visit)(const Group *, const Block *, const Block *))
{
    Block blocks[2];
    block_find(&blocks[0], group, tensor, group->seen.first);
    for (bool turn = 0, goes_on = true; goes_on; turn = !turn) {
        int64_t end = range_end(blocks[turn].seen);
        goes_on = end < range_end(group->seen);
        block_find(&blocks[!turn], group, goes_on ? tensor : following, goes_on ? end : group->seen.first);
        visit(group, &blocks[turn], &blocks[!turn]);
    }
}

static void row_attend(const Head *head, int64_t row, Range heads)
{
    const AttentionArgs *args = head->args;
    const Workspace *work = &head->work;
    int64_t size = args->head_dim;
    int64_t shared = heads.first / (args->q.columns / args->k.columns);
    int64_t first = keys_first(args, head->segment, row);
    Group group = {.head = head,
                   .q = tensor_shape(DTYPE_F32, heads.count, size),
                   .k = head_columns(head, args->k, shared),
                   .v = head_columns(head, args->v, shared),
                   .seen = {first, keys_end(args, head->segment, row) - first}};
    group.q.data = float_row(args->q, head->segment.first_row + row) + heads.first * size;
    float *statistics = float_row(args->softmax_stats, head->segment.first_row + row) + 2 * heads.first;
    float *out = float_row(args->out, head->segment.first_row + row) + heads.first * size;

    blocks_visit(&group, group.k, group.v, block_score);
    for (int64_t i = 0; i < heads.count; i++) {
        biases_spread(head, heads.first + i);
        biases_add(head, row, float_row(work->scores, i));
        statistics[2 * i] = scores_largest(head, row, float_row(work->scores, i));
        statistics[2 * i + 1] = scores_exponentiate(head, row, float_row(work->scores, i), statistics[2 * i]);
    }
    memset(work->result.data, 0, (size_t)tensor_bytes(tensor_slice_rows(work->result, (Range){0, heads.count})));
    blocks_visit(&group, group.v, group.v, block_mix);
    for (int64_t i = 0; i < heads.count; i++)
        row_divide(out + i * size, float_row(work->result, i), statistics[2 * i + 1], size);
}

void VECTOR_NAME(cache_attend)(const Head *head, Range heads)
{
    /* Whole tiles must fit in a strip's workspace. */
    enum { MAX_TOGETHER = (STRIP_ROWS - TILE_ROWS) / TILE_HEADS * TILE_HEADS };
    for (int64_t row = 0; row < head->segment.rows; row++)
        for (int64_t first = heads.first; first < range_end(heads); first += MAX_TOGETHER)
            row_attend(head, row, range_chunk(range_end(heads), first, MAX_TOGETHER));
}
