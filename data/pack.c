#include "data/pack.h"

#include <stdlib.h>

#include "data/pairs.h"
#include "kernels/ops.h"

/* Conversations are packed this many at a time, which bounds the memory. With an encoder's rows to fit as well, a
 * search may visit every row, so there are fewer. */
enum { BLOCK = 1 << 16, ENCODER_BLOCK = 1 << 12 };

typedef struct {
    Range tokens;
    PackShape needs;
    int64_t bulk; /* in proportion to the shares of a row that it takes */
    int64_t row;
} Member;

typedef struct {
    const Corpus *corpus;
    Pack pack;
    Column *members, *bounds;
} Packer;

static int64_t block_size(PackShape shape)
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
    PackShape shape;
    PackShape *used;
} Rows;

static bool has_room(PackShape shape, PackShape used, PackShape needs)
{
    return used.length + needs.length <= shape.length &&
           used.encoder_length + needs.encoder_length <= shape.encoder_length;
}

/* The first leaf below `node` that has room, or 0. */
static int64_t leaf_find(const Rows *rows, int64_t node, PackShape needs)
{
    if (!has_room(rows->shape, rows->used[node], needs))
        return 0;
    if (node >= block_size(rows->shape))
        return node;
    int64_t leaf = leaf_find(rows, 2 * node, needs);
    return leaf ? leaf : leaf_find(rows, 2 * node + 1, needs);
}

/* First-fit decreasing (Johnson, 1973). */
static void members_place(Pool *pool, Member *members, int64_t count, PackShape shape)
{
    PackShape *used = POOL_NEW(pool, PackShape, 2 * block_size(shape));
    qsort(members, (size_t)count, sizeof *members, members_compare);
    for (Member *member = members; member < members + count; member++) {
        int64_t node = leaf_find(&(Rows){shape, used}, 1, member->needs);
        member->row = node - block_size(shape);
        used[node].length += member->needs.length;
        used[node].encoder_length += member->needs.encoder_length;
        while (node /= 2)
            used[node] = (PackShape){min_i64(used[2 * node].length, used[2 * node + 1].length),
                                     min_i64(used[2 * node].encoder_length, used[2 * node + 1].encoder_length)};
    }
    qsort(members, (size_t)count, sizeof *members, members_compare);
}

static bool illustrated_measure(const Store *store, Member *member, Error *error)
{
    int64_t images = 0;
    bool ok = gallery_count(&store->gallery, store->tokens, member->tokens, &images, error);
    member->needs = (PackShape){member->tokens.count, images * vision_rows(store->gallery.vision)};
    member->bulk = member->tokens.count;
    return ok;
}

static bool member_measure(const Store *store, PackShape shape, Member *member, Error *error)
{
    if (store->gallery.vision)
        return illustrated_measure(store, member, error);
    int64_t prompt = 0;
    /* One that is far too long need not be read. */
    if (shape.encoder_length && member->tokens.count <= shape.length + shape.encoder_length &&
        !pair_measure(store, member->tokens, &prompt, error))
        return false;
    member->needs = (PackShape){member->tokens.count - prompt, prompt};
    member->bulk = member->needs.length * max_i64(1, shape.encoder_length) + prompt * shape.length;
    return true;
}

static bool block_pack(Pool *pool, Packer *packer, Range block, Error *error)
{
    const Store *store = packer->corpus->store;
    PackShape shape = packer->pack.shape;
    int64_t *bounds = POOL_NEW(pool, int64_t, block.count + 1);
    if (!store_boundary(store, block.first, bounds, error) || !column_read(store->ends, block, bounds + 1, error))
        return false;
    Member *members = POOL_NEW(pool, Member, block.count);
    int64_t count = 0;
    for (int64_t i = 0; i < block.count; i++) {
        members[count] = (Member){{bounds[i], bounds[i + 1] - bounds[i]}};
        if (!member_measure(store, shape, &members[count], error))
            return false;
        count += has_room(shape, (PackShape){0}, members[count].needs);
    }
    packer->pack.dropped += block.count - count;
    members_place(pool, members, count, shape);
    for (int64_t i = 0; i < count; i++) {
        packer->pack.tokens += members[i].tokens.count;
        column_append(packer->members, &members[i].tokens, 2);
        if (i + 1 == count || members[i + 1].row != members[i].row)
            column_append(packer->bounds, &(int64_t){column_size(packer->members)}, 1);
    }
    return true;
}

static void packer_attach_columns(Packer *packer, Table *table)
{
    packer->members = table_column(table, "members", COLUMN_OFFSETS);
    packer->bounds = table_column(table, "bounds", COLUMN_OFFSETS);
}

static void pack_transfer_counts(Pack *pack, Table *table)
{
    table_count(table, "tokens", &pack->tokens);
    table_count(table, "dropped", &pack->dropped);
}

static bool pack_make(const void *task, const char *path, Error *error)
{
    if (!path)
        return true;
    Pool pool = {0};
    Packer packer = *(const Packer *)task;
    Table *table = table_create(&pool, path);
    packer_attach_columns(&packer, table);
    column_append(packer.bounds, &(int64_t){0}, 1);
    Range all = packer.corpus->conversations;
    int64_t size = block_size(packer.pack.shape);
    bool ok = true;
    for (int64_t first = all.first; ok && first < range_end(all); first += size) {
        Pool scratch = {0};
        ok = block_pack(&scratch, &packer, range_piece(range_end(all), first, size), error);
        pool_free(&scratch);
    }
    pack_transfer_counts(&packer.pack, table);
    ok = ok && table_finish(table, error);
    pool_free(&pool);
    return ok;
}

bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, PackShape shape, Error *error)
{
    const char *ending = shape.encoder_length ? pool_format(pool, "-%lld", (long long)shape.encoder_length) : "";
    const char *path = pool_format(pool, "%s/rows-%lld-%lld-%lld%s.h5", corpus->folder, (long long)corpus->first,
                                   (long long)corpus->count, (long long)shape.length, ending);
    Packer packer = {corpus, {shape}};
    if (!shelf_provide(shelf, path, pack_make, &packer, error))
        return false;
    Table *table = table_open(pool, path);
    packer_attach_columns(&packer, table);
    Pack *pack = POOL_NEW(pool, Pack, 1);
    *pack = (Pack){shape,        column_size(packer.bounds) - 1, .store = corpus->store, packer.members, packer.bounds,
                   corpus->packs};
    pack_transfer_counts(pack, table);
    corpus->packs = pack;
    return world_agree(shelf->world, table_check(table, error), error);
}

const Pack *pack_find(const Corpus *corpus, PackShape shape)
{
    const Pack *pack = corpus->packs;
    while (pack && (pack->shape.length != shape.length || pack->shape.encoder_length != shape.encoder_length))
        pack = pack->next;
    return pack;
}

int pack_count(const Corpus *corpus)
{
    int count = 0;
    for (const Pack *pack = corpus->packs; pack; pack = pack->next)
        count++;
    return count;
}

static bool member_fill(const Store *store, Range tokens, bool *counted, Batch *batch, int64_t at, Error *error)
{
    if (!column_read(store->tokens, tokens, batch->ids + at, error) ||
        !column_read(store->counted, tokens, counted, error))
        return false;
    for (int32_t i = 0; i < tokens.count; i++, at++) {
        batch->targets[at] = i + 1 < tokens.count && counted[i + 1] ? batch->ids[at + 1] : IGNORED_TARGET;
        batch->positions[at] = i;
    }
    return true;
}

bool pack_fill_row(const Pack *pack, int64_t index, int32_t padding, Batch *batch, int64_t row, Error *error)
{
    int64_t bounds[2];
    if (!column_read(pack->bounds, (Range){index, 2}, bounds, error))
        return false;
    Pool pool = {0};
    int64_t count = (bounds[1] - bounds[0]) / 2;
    Range *members = POOL_NEW(&pool, Range, count);
    bool *counted = POOL_NEW(&pool, bool, pack->shape.length);
    int64_t at = row * pack->shape.length;
    int64_t end = at + pack->shape.length;
    bool in_pairs = encoder_reads_prompts(&batch->shape.encoder);
    bool ok = column_read(pack->members, (Range){bounds[0], 2 * count}, members, error) &&
              (!in_pairs || pairs_fill(pack->store, members, count, batch, &at, error));
    for (int64_t i = 0; ok && !in_pairs && i < count; at += members[i++].count) {
        ASSERT(at + members[i].count <= end);
        ok = member_fill(pack->store, members[i], counted, batch, at, error);
    }
    for (int32_t position = 0; at < end; at++, position++) {
        batch->ids[at] = padding;
        batch->targets[at] = IGNORED_TARGET;
        batch->positions[at] = position;
    }
    ok = ok && (!pack->store->gallery.vision || gallery_fill(&pack->store->gallery, members, count, batch, row, error));
    pool_free(&pool);
    return ok;
}
