#include "data/packing/packer.h"

#include <stdlib.h>
#include <string.h>

#include "data/packing/seq2seq.h"

/* Records are packed this many at a time, which bounds the memory. With an encoder's rows to fit as well, a
 * search may visit every row, so there are fewer. */
enum { BLOCK = 1 << 16, ENCODER_BLOCK = 1 << 12 };

/* Records are counted by their lengths: exactly up to this one, and beyond it by powers of two. */
enum { EXACT_LENGTHS = 1 << 17, LENGTH_BINS = EXACT_LENGTHS + 46 };

typedef struct {
    Range tokens;
    RowShape needs;
    int64_t bulk; /* in proportion to the shares of a row that it takes */
    int64_t row;
} Member;

typedef struct {
    const Corpus *corpus;
    PackingRules rules;
    PackedRows pack;
    Column *members, *bounds;
    int64_t *lengths, *encoder_lengths; /* [LENGTH_BINS] */
} Packer;

static int64_t block_size(RowShape shape)
{
    return shape.encoder_length ? ENCODER_BLOCK : BLOCK;
}

static int members_compare(const void *left, const void *right)
{
    const Member *a = left;
    const Member *b = right;
    int64_t order = a->row != b->row     ? a->row - b->row
                    : a->bulk != b->bulk ? b->bulk - a->bulk
                                         : a->tokens.first - b->tokens.first;
    return (order > 0) - (order < 0);
}

/* A binary tree over the rows holds the least of each length that is used below each node. */
typedef struct {
    RowShape shape;
    RowShape *used;
} Rows;

static bool has_room(RowShape shape, RowShape used, RowShape needs)
{
    return used.sequence_length + needs.sequence_length <= shape.sequence_length &&
           used.encoder_length + needs.encoder_length <= shape.encoder_length;
}

/* The first leaf below `node` that has room, or 0. */
static int64_t leaf_find(const Rows *rows, int64_t node, RowShape needs)
{
    if (!has_room(rows->shape, rows->used[node], needs))
        return 0;
    if (node >= block_size(rows->shape))
        return node;
    int64_t leaf = leaf_find(rows, 2 * node, needs);
    return leaf ? leaf : leaf_find(rows, 2 * node + 1, needs);
}

/* First-fit decreasing (Johnson, 1973). */
static void members_place(Pool *pool, Member *members, int64_t count, RowShape shape)
{
    RowShape *used = POOL_NEW(pool, RowShape, 2 * block_size(shape));
    qsort(members, (size_t)count, sizeof *members, members_compare);
    for (Member *member = members; member < members + count; member++) {
        int64_t node = leaf_find(&(Rows){shape, used}, 1, member->needs);
        member->row = node - block_size(shape);
        used[node].sequence_length += member->needs.sequence_length;
        used[node].encoder_length += member->needs.encoder_length;
        while (node /= 2)
            used[node] = (RowShape){min_i64(used[2 * node].sequence_length, used[2 * node + 1].sequence_length),
                                    min_i64(used[2 * node].encoder_length, used[2 * node + 1].encoder_length)};
    }
    qsort(members, (size_t)count, sizeof *members, members_compare);
}

static bool member_measure(const TokenCache *store, RowShape shape, Member *member, Error *error)
{
    const Vision *vision = store->images.vision;
    int64_t images = 0;
    int64_t prompt = 0;
    bool ok = vision ? image_cache_count_images(&store->images, store->tokens, member->tokens, &images, error)
                     : !shape.encoder_length || seq2seq_prompt_length(store, member->tokens, &prompt, error);
    member->needs = (RowShape){member->tokens.count - prompt, vision ? images * vision_rows(vision) : prompt};
    return ok;
}

static int64_t member_bulk(const TokenCache *store, RowShape shape, RowShape needs)
{
    return store->images.vision ? needs.sequence_length
                                : needs.sequence_length * max_i64(1, shape.encoder_length) +
                                      needs.encoder_length * shape.sequence_length;
}

/* Sets `*fits` if what is left is worth a row. A pair keeps its range, since seq2seq_fill_row cuts both its parts. */
static bool member_truncate(const TokenCache *store, RowShape shape, Member *member, bool *fits, Error *error)
{
    RowShape whole = member->needs;
    if (shape.encoder_length && !store->images.vision) {
        member->needs = (RowShape){min_i64(whole.sequence_length, shape.sequence_length),
                                   min_i64(whole.encoder_length, shape.encoder_length)};
        *fits = true;
        return true;
    }
    Pool pool = {0};
    member->tokens.count = min_i64(whole.sequence_length, shape.sequence_length);
    bool *counted = POOL_NEW(&pool, bool, member->tokens.count);
    memset(counted, true, (size_t)member->tokens.count);
    bool ok = member_measure(store, shape, member, error) &&
              (!token_cache_has_conversations(store) || column_read(store->loss_mask, member->tokens, counted, error));
    *fits = member->needs.encoder_length == whole.encoder_length && has_room(shape, (RowShape){0}, member->needs) &&
            memchr(counted + 1, true, (size_t)member->tokens.count - 1);
    pool_free(&pool);
    return ok;
}

static int64_t bin_length(int64_t bin)
{
    return bin <= EXACT_LENGTHS ? bin : (int64_t)EXACT_LENGTHS << (bin - EXACT_LENGTHS);
}

static void length_count(int64_t *bins, int64_t length)
{
    int64_t bin = min_i64(length, EXACT_LENGTHS);
    while (bin_length(bin) < length)
        bin++;
    bins[bin]++;
}

/* The least length from `least` on that no more than `spared` records exceed. */
static int64_t length_find(const int64_t *bins, int64_t least, int64_t spared)
{
    int64_t bin = LENGTH_BINS - 1;
    for (int64_t longer = bins[bin]; bin > 0 && longer <= spared; longer += bins[bin])
        bin--;
    return max_i64(least, bin_length(bin));
}

/* With an encoder, each of the two lengths may lose half of the 1%. */
static RowShape ample_find(const Packer *packer)
{
    RowShape shape = packer->pack.shape;
    int64_t spared = packer->corpus->records.count / (shape.encoder_length ? 200 : 100);
    return (RowShape){length_find(packer->lengths, shape.sequence_length, spared),
                      length_find(packer->encoder_lengths, shape.encoder_length, spared)};
}

/* Measures a record, and sets `*fits` unless it is dropped. */
static bool member_admit(Packer *packer, Member *member, bool *fits, Error *error)
{
    const TokenCache *store = packer->corpus->token_cache;
    PackedRows *pack = &packer->pack;
    if (!member_measure(store, pack->shape, member, error))
        return false;
    length_count(packer->lengths, member->needs.sequence_length);
    length_count(packer->encoder_lengths, member->needs.encoder_length);
    bool fits_whole = *fits = has_room(pack->shape, (RowShape){0}, member->needs);
    if (!fits_whole && packer->rules.truncates && !member_truncate(store, pack->shape, member, fits, error))
        return false;
    member->bulk = member_bulk(store, pack->shape, member->needs);
    pack->dropped += !*fits;
    pack->truncated += *fits && !fits_whole;
    pack->tokens +=
        *fits ? member->needs.sequence_length + (store->images.vision ? 0 : member->needs.encoder_length) : 0;
    return true;
}

static bool block_pack(Pool *pool, Packer *packer, Range block, Error *error)
{
    const TokenCache *store = packer->corpus->token_cache;
    int64_t *bounds = POOL_NEW(pool, int64_t, block.count + 1);
    if (!token_cache_record_start(store, block.first, bounds, error) ||
        !column_read(store->record_ends, block, bounds + 1, error))
        return false;
    Member *members = POOL_NEW(pool, Member, block.count);
    int64_t count = 0;
    for (int64_t i = 0; i < block.count; i++) {
        bool fits = false;
        members[count] = (Member){{bounds[i], bounds[i + 1] - bounds[i]}};
        if (!member_admit(packer, &members[count], &fits, error))
            return false;
        count += fits;
    }
    if (!packer->rules.one_record_per_row)
        members_place(pool, members, count, packer->pack.shape);
    for (int64_t i = 0; i < count; i++) {
        column_append(packer->members, &members[i].tokens, 2);
        if (packer->rules.one_record_per_row || i + 1 == count || members[i + 1].row != members[i].row)
            column_append(packer->bounds, &(int64_t){column_size(packer->members)}, 1);
    }
    return true;
}

static void packer_attach_columns(Packer *packer, Table *table)
{
    packer->members = table_column(table, "members", COLUMN_TYPE_INT64);
    packer->bounds = table_column(table, "bounds", COLUMN_TYPE_INT64);
}

static void pack_transfer_counts(PackedRows *pack, Table *table)
{
    table_transfer_count(table, "tokens", &pack->tokens);
    table_transfer_count(table, "dropped", &pack->dropped);
    table_transfer_count(table, "truncated", &pack->truncated);
    table_transfer_count(table, "ample_length", &pack->suggested_shape.sequence_length);
    table_transfer_count(table, "ample_encoder_length", &pack->suggested_shape.encoder_length);
}

bool packer_build_table(const void *task, const TableFile *file, Error *error)
{
    if (!file)
        return true;
    const PackingTask *asked = task;
    Pool pool = {0};
    Packer packer = {
        .corpus = asked->corpus,
        .rules = asked->rules,
        .pack = {asked->shape},
        .lengths = POOL_NEW(&pool, int64_t, LENGTH_BINS),
        .encoder_lengths = POOL_NEW(&pool, int64_t, LENGTH_BINS),
    };
    Table *table = table_create(&pool, *file);
    packer_attach_columns(&packer, table);
    column_append(packer.bounds, &(int64_t){0}, 1);
    Range all = packer.corpus->records;
    int64_t size = block_size(packer.pack.shape);
    bool ok = true;
    for (int64_t first = all.first; ok && first < range_end(all); first += size) {
        Pool scratch = {0};
        ok = block_pack(&scratch, &packer, range_chunk(range_end(all), first, size), error);
        pool_free(&scratch);
    }
    packer.pack.suggested_shape = ample_find(&packer);
    pack_transfer_counts(&packer.pack, table);
    ok = ok && table_finish(table, error);
    pool_free(&pool);
    return ok;
}

void packer_read_table(PackedRows *pack, Table *table)
{
    Packer packer = {0};
    packer_attach_columns(&packer, table);
    pack->records = packer.members;
    pack->row_bounds = packer.bounds;
    pack->rows = column_size(packer.bounds) - 1;
    pack_transfer_counts(pack, table);
}
