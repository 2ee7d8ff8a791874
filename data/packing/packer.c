/* Bin packing of records into rows by first-fit decreasing (Johnson, 1973), and truncation. */
#include "data/packing/packer.h"

#include <stdlib.h>
#include <string.h>

#include "data/packing/record_layout.h"
#include "data/packing/seq2seq.h"

/* Records are packed this many at a time, which bounds the memory. With an encoder's rows to fit as well, a
 * search may visit every row, so there are fewer. */
enum { GROUP_RECORDS = 1 << 16, ENCODER_GROUP_RECORDS = 1 << 12 };

/* A histogram counts the records by length: exactly up to this one, and beyond it by powers of two. */
enum { EXACT_LENGTHS = 1 << 17, LENGTH_BINS = EXACT_LENGTHS + 46 };

typedef struct {
    Range tokens;
    RowShape needs;
    int64_t size; /* for sorting; proportional to the fractions of a row that it takes */
    int64_t row;
} PackItem;

typedef struct {
    const Corpus *corpus;
    PackingRules rules;
    PackedRows packed;
    Column *records, *row_bounds;
    int64_t *lengths, *encoder_lengths; /* histograms, [LENGTH_BINS] */
} Packer;

static int64_t group_size(RowShape shape)
{
    return shape.encoder_length ? ENCODER_GROUP_RECORDS : GROUP_RECORDS;
}

/* Orders by row, then the largest first, then as in the cache. */
static int items_compare(const void *left, const void *right)
{
    const PackItem *a = left;
    const PackItem *b = right;
    int64_t order = a->row - b->row;
    if (!order)
        order = b->size - a->size;
    if (!order)
        order = a->tokens.first - b->tokens.first;
    return (order > 0) - (order < 0);
}

/* A segment tree whose leaves are the rows. Each node holds the minimum of each length that the rows below it use. */
typedef struct {
    RowShape shape;
    RowShape *used;
} RowTree;

static bool row_fits(RowShape shape, RowShape used, RowShape needs)
{
    return used.sequence_length + needs.sequence_length <= shape.sequence_length &&
           used.encoder_length + needs.encoder_length <= shape.encoder_length;
}

/* Returns the first leaf below `node` whose row can take `needs`, or 0. */
static int64_t leaf_find(const RowTree *tree, int64_t node, RowShape needs)
{
    if (!row_fits(tree->shape, tree->used[node], needs))
        return 0;
    if (node >= group_size(tree->shape))
        return node;
    int64_t leaf = leaf_find(tree, 2 * node, needs);
    return leaf ? leaf : leaf_find(tree, 2 * node + 1, needs);
}

/* Puts each item, largest first, into the first row that fits it, and leaves the items sorted by row. */
static void items_assign_rows(Pool *pool, PackItem *items, int64_t count, RowShape shape)
{
    RowShape *used = POOL_NEW(pool, RowShape, 2 * group_size(shape));
    qsort(items, (size_t)count, sizeof *items, items_compare);
    for (PackItem *item = items; item < items + count; item++) {
        int64_t node = leaf_find(&(RowTree){shape, used}, 1, item->needs);
        item->row = node - group_size(shape);
        used[node].sequence_length += item->needs.sequence_length;
        used[node].encoder_length += item->needs.encoder_length;
        for (node /= 2; node > 0; node /= 2)
            used[node] = (RowShape){min_i64(used[2 * node].sequence_length, used[2 * node + 1].sequence_length),
                                    min_i64(used[2 * node].encoder_length, used[2 * node + 1].encoder_length)};
    }
    qsort(items, (size_t)count, sizeof *items, items_compare);
}

/* Sets the lengths that a record needs in a row and in the encoder. */
static bool item_measure(const TokenCache *cache, RowShape shape, PackItem *item, Error *error)
{
    const Vision *vision = cache->images.vision;
    if (vision) {
        int64_t images = 0;
        bool ok = image_cache_count_images(&cache->images, cache->tokens, item->tokens, &images, error);
        item->needs = (RowShape){item->tokens.count, images * vision_rows(vision)};
        return ok;
    }
    int64_t prompt = 0;
    bool ok = !shape.encoder_length || seq2seq_prompt_length(cache, item->tokens, &prompt, error);
    item->needs = (RowShape){item->tokens.count - prompt, prompt};
    return ok;
}

static int64_t item_size(const TokenCache *cache, RowShape shape, RowShape needs)
{
    return cache->images.vision ? needs.sequence_length
                                : needs.sequence_length * max_i64(1, shape.encoder_length) +
                                      needs.encoder_length * shape.sequence_length;
}

/* Truncates a record, and sets `*fits` if what is left has a target and all its images. A seq2seq pair keeps its range,
 * since seq2seq_fill_row truncates both its parts. */
static bool item_truncate(const TokenCache *cache, RowShape shape, PackItem *item, bool *fits, Error *error)
{
    RowShape whole = item->needs;
    if (shape.encoder_length && !cache->images.vision) {
        item->needs = (RowShape){min_i64(whole.sequence_length, shape.sequence_length),
                                 min_i64(whole.encoder_length, shape.encoder_length)};
        *fits = true;
        return true;
    }
    Pool pool = {0};
    item->tokens.count = min_i64(whole.sequence_length, shape.sequence_length);
    bool *loss_mask = POOL_NEW(&pool, bool, item->tokens.count);
    memset(loss_mask, true, (size_t)item->tokens.count);
    bool ok = item_measure(cache, shape, item, error) &&
              (!token_cache_has_conversations(cache) || column_read(cache->loss_mask, item->tokens, loss_mask, error));
    *fits = item->needs.encoder_length == whole.encoder_length && row_fits(shape, (RowShape){0}, item->needs) &&
            memchr(loss_mask + 1, true, (size_t)item->tokens.count - 1);
    pool_free(&pool);
    return ok;
}

static int64_t bin_length(int64_t bin)
{
    return bin <= EXACT_LENGTHS ? bin : (int64_t)EXACT_LENGTHS << (bin - EXACT_LENGTHS);
}

static void histogram_add(int64_t *bins, int64_t length)
{
    int64_t bin = min_i64(length, EXACT_LENGTHS);
    while (bin_length(bin) < length)
        bin++;
    bins[bin]++;
}

/* Returns the smallest length from `min` on that no more than `max_longer` records exceed. */
static int64_t histogram_quantile(const int64_t *bins, int64_t min, int64_t max_longer)
{
    int64_t bin = LENGTH_BINS - 1;
    int64_t longer = bins[bin];
    while (bin > 0 && longer <= max_longer) {
        bin--;
        longer += bins[bin];
    }
    return max_i64(min, bin_length(bin));
}

/* Finds a shape that holds 99% of the records. With an encoder, each of the two lengths may lose half of the 1%. */
static RowShape shape_suggest(const Packer *packer)
{
    RowShape shape = packer->packed.shape;
    int64_t max_longer = packer->corpus->records.count / (shape.encoder_length ? 200 : 100);
    return (RowShape){histogram_quantile(packer->lengths, shape.sequence_length, max_longer),
                      histogram_quantile(packer->encoder_lengths, shape.encoder_length, max_longer)};
}

/* Admits a preference pair or a prompt. It keeps its range, since record_batch_fill truncates each side of a pair. */
static bool prompted_item_admit(Packer *packer, const PackItem *item, bool *fits, Error *error)
{
    PackedRows *packed = &packer->packed;
    int64_t length = packed->shape.sequence_length;
    RecordLayout layout;
    if (!record_layout_read(packer->corpus->token_cache, item->tokens, &layout, error))
        return false;
    int64_t needs = max_i64(layout.first.count, layout.second.count) + packed->shape.max_tokens;
    histogram_add(packer->lengths, needs);
    *fits = needs <= length || (packer->rules.truncates && layout.prompt_length < length);
    if (!*fits) {
        packed->dropped++;
        return true;
    }
    packed->truncated += needs > length;
    packed->tokens += min_i64(layout.first.count, length) + min_i64(layout.second.count, length);
    return true;
}

/* Measures a record, and sets `*fits` unless it is dropped. */
static bool item_admit(Packer *packer, PackItem *item, bool *fits, Error *error)
{
    const TokenCache *cache = packer->corpus->token_cache;
    PackedRows *packed = &packer->packed;
    if (token_cache_objective(cache) != OBJECTIVE_SFT)
        return prompted_item_admit(packer, item, fits, error);
    if (!item_measure(cache, packed->shape, item, error))
        return false;
    histogram_add(packer->lengths, item->needs.sequence_length);
    histogram_add(packer->encoder_lengths, item->needs.encoder_length);
    bool fits_whole = row_fits(packed->shape, (RowShape){0}, item->needs);
    *fits = fits_whole;
    if (!fits_whole && packer->rules.truncates && !item_truncate(cache, packed->shape, item, fits, error))
        return false;
    item->size = item_size(cache, packed->shape, item->needs);
    if (!*fits) {
        packed->dropped++;
        return true;
    }
    if (!fits_whole)
        packed->truncated++;
    packed->tokens += item->needs.sequence_length + (cache->images.vision ? 0 : item->needs.encoder_length);
    return true;
}

static bool group_pack(Pool *pool, Packer *packer, Range group, Error *error)
{
    const TokenCache *cache = packer->corpus->token_cache;
    int64_t *bounds = POOL_NEW(pool, int64_t, group.count + 1);
    if (!token_cache_record_start(cache, group.first, bounds, error) ||
        !column_read(cache->record_ends, group, bounds + 1, error))
        return false;
    PackItem *items = POOL_NEW(pool, PackItem, group.count);
    int64_t count = 0;
    for (int64_t i = 0; i < group.count; i++) {
        if (bounds[i + 1] == bounds[i])
            continue; /* only Megatron's files have empty documents */
        bool fits = false;
        items[count] = (PackItem){{bounds[i], bounds[i + 1] - bounds[i]}};
        if (!item_admit(packer, &items[count], &fits, error))
            return false;
        if (fits)
            count++;
    }
    if (!packer->rules.one_record_per_row)
        items_assign_rows(pool, items, count, packer->packed.shape);
    for (int64_t i = 0; i < count; i++) {
        column_append(packer->records, &items[i].tokens, 2);
        if (packer->rules.one_record_per_row || i + 1 == count || items[i + 1].row != items[i].row)
            column_append(packer->row_bounds, &(int64_t){column_size(packer->records)}, 1);
    }
    return true;
}

static void packer_attach_columns(Packer *packer, Table *table)
{
    packer->records = table_column(table, "members", COLUMN_TYPE_INT64);
    packer->row_bounds = table_column(table, "bounds", COLUMN_TYPE_INT64);
}

static void counts_transfer(PackedRows *packed, Table *table)
{
    table_transfer_count(table, "tokens", &packed->tokens);
    table_transfer_count(table, "dropped", &packed->dropped);
    table_transfer_count(table, "truncated", &packed->truncated);
    table_transfer_count(table, "ample_length", &packed->suggested_shape.sequence_length);
    table_transfer_count(table, "ample_encoder_length", &packed->suggested_shape.encoder_length);
}

bool packer_build_table(const void *task, const TableFile *file, Error *error)
{
    if (!file)
        return true;
    const PackingTask *packing = task;
    Pool pool = {0};
    Packer packer = {
        .corpus = packing->corpus,
        .rules = packing->rules,
        .packed = {packing->shape},
        .lengths = POOL_NEW(&pool, int64_t, LENGTH_BINS),
        .encoder_lengths = POOL_NEW(&pool, int64_t, LENGTH_BINS),
    };
    Table *table = table_create(&pool, *file);
    packer_attach_columns(&packer, table);
    column_append(packer.row_bounds, &(int64_t){0}, 1);
    Range all = packer.corpus->records;
    int64_t size = group_size(packer.packed.shape);
    bool ok = true;
    for (int64_t first = all.first; ok && first < range_end(all); first += size) {
        Pool scratch = {0};
        ok = group_pack(&scratch, &packer, range_chunk(range_end(all), first, size), error);
        pool_free(&scratch);
    }
    packer.packed.suggested_shape = shape_suggest(&packer);
    counts_transfer(&packer.packed, table);
    ok = ok && table_finish(table, error);
    pool_free(&pool);
    return ok;
}

void packer_read_table(PackedRows *packed, Table *table)
{
    Packer packer = {0};
    packer_attach_columns(&packer, table);
    packed->records = packer.records;
    packed->row_bounds = packer.row_bounds;
    packed->rows = column_size(packer.row_bounds) - 1;
    counts_transfer(packed, table);
}
