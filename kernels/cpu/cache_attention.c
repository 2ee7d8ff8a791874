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

/* Where the keys from `first` lie. Those that are not seen repeat the nearest one that is. */
static void block_find(const Group *group, Tensor tensor, int64_t first, const float *vectors[BLOCK_KEYS])
{
    const KeyLayout *keys = &group->head->args->keys;
    for (int64_t i = 0; i < BLOCK_KEYS;) {
        int64_t key = max_i64(group->seen.first, min_i64(first + i, range_end(group->seen) - 1));
        int64_t in_page = keys->page_rows - (group->head->segment.first_key + key) % keys->page_rows;
        int64_t count = key == first + i ? min_i64(in_page, range_end(group->seen) - key) : 1;
        const float *vector = float_row(tensor, key_row(keys, group->head->segment, key));
        for (int64_t end = min_i64(BLOCK_KEYS, i + count); i < end; i++, vector += tensor.stride)
            vectors[i] = vector;
    }
}

static void block_score(const Group *group, int64_t first, const float *const keys[BLOCK_KEYS])
{
    const Workspace *work = &group->head->work;
    const float *panel = work->key_panels.data;
    VECTOR_NAME(panel_gather)(work->key_panels.data, keys, group->q.columns);
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Factor a = factor_of(float_row(group->q, i), group->q.stride, 1, group->q.rows - i);
        Tile tile;
        tile_clear(&tile);
        for (int64_t k = 0; k < group->q.columns; k++) {
            const float *b = panel + k * TILE_COLUMNS;
            tile_rows_advance(&tile, TILE_HEADS, &a, k, (Vector[]){vector_load(b), vector_load(b + LANES)});
        }
        tile_store(&tile, float_row(work->scores, i) + first, work->scores.stride);
    }
}

static void block_mix(const Group *group, int64_t first, const float *const values[BLOCK_KEYS])
{
    const Workspace *work = &group->head->work;
    Range terms = range_intersect((Range){first, BLOCK_KEYS}, group->seen);
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Factor a = factor_of(float_row(work->scores, i), work->scores.stride, 1, group->q.rows - i);
        for (int64_t j = 0, left = group->q.columns; left > 0; j += TILE_COLUMNS, left -= TILE_COLUMNS) {
            Tile tile;
            tile_load(&tile, float_row(work->result, i) + j, work->result.stride);
            for (int64_t key = terms.first; key < range_end(terms); key++) {
                const float *b = values[key - first] + j;
                tile_rows_advance(&tile, TILE_HEADS, &a, key,
                                  (Vector[]){vector_load_some(b, left), vector_load_some(b + LANES, left - LANES)});
            }
            tile_store(&tile, float_row(work->result, i) + j, work->result.stride);
        }
    }
}

/* Visits the blocks of keys or of values. The processor cannot foresee the next page, so that is fetched meanwhile. */
static ALWAYS_INLINE void blocks_visit(const Group *group, Tensor tensor,
                                       void (*visit)(const Group *, int64_t, const float *const *))
{
    const float *vectors[2][BLOCK_KEYS];
    int64_t block = group->seen.first / BLOCK_KEYS;
    block_find(group, tensor, block * BLOCK_KEYS, vectors[block % 2]);
    for (; block * BLOCK_KEYS < range_end(group->seen); block++) {
        const float **next = vectors[(block + 1) % 2];
        block_find(group, tensor, (block + 1) * BLOCK_KEYS, next);
        for (int i = 0; i < BLOCK_KEYS; i++)
            floats_prefetch(next[i], tensor.columns);
        visit(group, block * BLOCK_KEYS, vectors[block % 2]);
    }
}

static void row_attend(const Head *head, int64_t row, Range heads)
{
    const AttentionArgs *args = head->args;
    const Workspace *work = &head->work;
    int64_t size = args->head_size;
    int64_t shared = heads.first / (args->q.columns / args->k.columns);
    int64_t first = keys_first(args, head->segment, row);
    Group group = {head,
                   tensor_shape(DTYPE_F32, heads.count, size),
                   head_columns(head, args->k, shared),
                   head_columns(head, args->v, shared),
                   {first, keys_end(args, head->segment, row) - first}};
    group.q.data = float_row(args->q, head->segment.first_row + row) + heads.first * size;
    float *statistics = float_row(args->statistics, head->segment.first_row + row) + 2 * heads.first;
    float *out = float_row(args->out, head->segment.first_row + row) + heads.first * size;

    blocks_visit(&group, group.k, block_score);
    for (int64_t i = 0; i < heads.count; i++) {
        statistics[2 * i] = scores_largest(head, row, float_row(work->scores, i));
        statistics[2 * i + 1] = scores_exponentiate(head, row, float_row(work->scores, i), statistics[2 * i]);
    }
    memset(work->result.data, 0, (size_t)tensor_bytes(tensor_rows(work->result, (Range){0, heads.count})));
    blocks_visit(&group, group.v, block_mix);
    for (int64_t i = 0; i < heads.count; i++)
        row_divide(out + i * size, float_row(work->result, i), statistics[2 * i + 1], size);
}

void VECTOR_NAME(cache_attend)(const Head *head, Range heads)
{
    /* Whole tiles must fit in a strip's workspace. */
    enum { MOST_TOGETHER = (STRIP_ROWS - TILE_ROWS) / TILE_HEADS * TILE_HEADS };
    for (int64_t row = 0; row < head->segment.rows; row++)
        for (int64_t first = heads.first; first < range_end(heads); first += MOST_TOGETHER)
            row_attend(head, row, range_piece(range_end(heads), first, MOST_TOGETHER));
}
