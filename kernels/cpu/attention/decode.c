/* Paged attention for decoding: one query row at a time, straight from the KV cache. A tile's rows are query heads
 * that share a KV head (GQA), so each key and value comes from memory once. Keys are transposed a tile at a time on
 * their way through the level 1 cache, which costs less than fetching them. No key that the row does not see is
 * read. */
#include "kernels/cpu/attention/head.h"

enum { TILE_HEADS = 4, TILE_KEYS = TILE_COLUMNS };

/* These are one token's queries for one KV head, and the keys that they see. */
typedef struct {
    const Head *head;
    Tensor q; /* [heads, head_dim] */
    Tensor k, v;
    Range seen;
} QueryGroup;

/* Points to a tile's keys or values. The processor cannot foresee the next KV block, so the next tile is prefetched
 * while this one is used. */
typedef struct {
    int64_t first;
    Range seen;
    const float *vectors[TILE_KEYS]; /* those that are not seen repeat one that is */
} KeyTile;

/* Finds the tile that holds `key`. Tiles start at multiples of their size. */
static void key_tile_find(KeyTile *key_tile, const QueryGroup *group, Tensor tensor, int64_t key)
{
    const AttentionMetadata *metadata = &group->head->args->metadata;
    key_tile->first = key / TILE_KEYS * TILE_KEYS;
    key_tile->seen = range_intersect((Range){key_tile->first, TILE_KEYS}, group->seen);
    const float *filler = float_row(tensor, key_row(metadata, group->head->segment, key));
    for (int64_t i = 0; i < TILE_KEYS; i++)
        key_tile->vectors[i] = filler;
    for (key = key_tile->seen.first; key < range_end(key_tile->seen);) {
        const float *vector = float_row(tensor, key_row(metadata, group->head->segment, key));
        int64_t kv_block_end =
            key + metadata->kv_block_size - (group->head->segment.first_key + key) % metadata->kv_block_size;
        for (; key < min_i64(kv_block_end, range_end(key_tile->seen)); key++, vector += tensor.stride)
            key_tile->vectors[key - key_tile->first] = vector;
    }
}

__attribute__((noinline)) static void keys_score(const QueryGroup *group, const KeyTile *keys, const KeyTile *next)
{
    const Workspace *work = &group->head->work;
    float *panel = work->key_panels.data;
    VECTOR_NAME(panel_gather)(panel, keys->vectors, next->vectors, group->q.columns);
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Operand a = operand_create(float_row(group->q, i), group->q.stride, 1, group->q.rows - i);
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

static ALWAYS_INLINE void tile_sum_values(Tile *tile, const Operand *a, const KeyTile *values, const KeyTile *next,
                                          Range columns)
{
    for (int64_t key = values->seen.first - values->first; key < range_end(values->seen) - values->first; key++) {
        floats_prefetch(next->vectors[key] + columns.first, TILE_COLUMNS);
        Vector b_row[TILE_VECTORS];
        columns_load(b_row, values->vectors[key] + columns.first, columns.count);
        tile_rows_advance(tile, TILE_HEADS, a, key, b_row);
    }
}

__attribute__((noinline)) static void values_sum(const QueryGroup *group, const KeyTile *values, const KeyTile *next)
{
    const Workspace *work = &group->head->work;
    for (int64_t i = 0; i < group->q.rows; i += TILE_HEADS) {
        Operand a =
            operand_create(float_row(work->scores, i) + values->first, work->scores.stride, 1, group->q.rows - i);
        for (int64_t j = 0; j < group->q.columns; j += TILE_COLUMNS) {
            Tile tile;
            tile_load(&tile, float_row(work->result, i) + j, work->result.stride);
            if (j + TILE_COLUMNS <= group->q.columns)
                tile_sum_values(&tile, &a, values, next, (Range){j, TILE_COLUMNS});
            else
                tile_sum_values(&tile, &a, values, next, (Range){j, group->q.columns - j});
            tile_store(&tile, float_row(work->result, i) + j, work->result.stride);
        }
    }
}

/* Visits each tile with the next, which is to be prefetched. After the last tile of `tensor` comes the first of
 * `following`. */
static ALWAYS_INLINE void key_tiles_visit(const QueryGroup *group, Tensor tensor, Tensor following,
                                          void (*visit)(const QueryGroup *, const KeyTile *, const KeyTile *))
{
    KeyTile key_tiles[2];
    key_tile_find(&key_tiles[0], group, tensor, group->seen.first);
    bool has_next = true;
    for (int current = 0; has_next; current = !current) {
        int64_t end = range_end(key_tiles[current].seen);
        has_next = end < range_end(group->seen);
        key_tile_find(&key_tiles[!current], group, has_next ? tensor : following, has_next ? end : group->seen.first);
        visit(group, &key_tiles[current], &key_tiles[!current]);
    }
}

static void row_attend(const Head *head, int64_t row, Range heads)
{
    const AttentionArgs *args = head->args;
    const Workspace *work = &head->work;
    int64_t head_dim = args->head_dim;
    int64_t kv_head = heads.first / (args->q.columns / args->k.columns);
    int64_t first = keys_first(args, head->segment, row);
    QueryGroup group = {.head = head,
                        .q = tensor_shape(DTYPE_F32, heads.count, head_dim),
                        .k = head_columns(head, args->k, kv_head),
                        .v = head_columns(head, args->v, kv_head),
                        .seen = {first, keys_end(args, head->segment, row) - first}};
    group.q.data = float_row(args->q, head->segment.first_row + row) + heads.first * head_dim;
    float *stats = float_row(args->softmax_stats, head->segment.first_row + row) + 2 * heads.first;
    float *out = float_row(args->out, head->segment.first_row + row) + heads.first * head_dim;

    key_tiles_visit(&group, group.k, group.v, keys_score);
    for (int64_t i = 0; i < heads.count; i++) {
        biases_expand(head, heads.first + i);
        biases_add(head, row, float_row(work->scores, i));
        stats[2 * i] = scores_max(head, row, float_row(work->scores, i));
        stats[2 * i + 1] = scores_exponentiate(head, row, float_row(work->scores, i), stats[2 * i]);
    }
    memset(work->result.data, 0, (size_t)tensor_bytes(tensor_slice_rows(work->result, (Range){0, heads.count})));
    key_tiles_visit(&group, group.v, group.v, values_sum);
    for (int64_t i = 0; i < heads.count; i++)
        row_divide(out + i * head_dim, float_row(work->result, i), stats[2 * i + 1], head_dim);
}

void VECTOR_NAME(attention_decode)(const Head *head, Range heads)
{
    /* Whole tiles must fit in a strip's workspace. */
    enum { MAX_GROUP_HEADS = (STRIP_ROWS - TILE_ROWS) / TILE_HEADS * TILE_HEADS };
    for (int64_t row = 0; row < head->segment.rows; row++)
        for (int64_t first = heads.first; first < range_end(heads); first += MAX_GROUP_HEADS)
            row_attend(head, row, range_chunk(range_end(heads), first, MAX_GROUP_HEADS));
}
