#include "data/pack.h"

#include <stdlib.h>

#include "kernels/ops.h"

/* Conversations are packed this many at a time, which bounds the memory. */
enum { BLOCK = 1 << 16 };

typedef struct {
    Range tokens;
    int64_t row;
} Member;

typedef struct {
    const Corpus *corpus;
    Pack pack;
    Column *members, *bounds;
} Packer;

static int members_compare(const void *left, const void *right)
{
    const Member *a = left;
    const Member *b = right;
    int64_t order = a->row != b->row                     ? a->row - b->row
                    : a->tokens.count != b->tokens.count ? b->tokens.count - a->tokens.count
                                                         : a->tokens.first - b->tokens.first;
    return (order > 0) - (order < 0);
}

/* First-fit decreasing (Johnson, 1973). A binary tree over the rows holds the least that is used below each node. */
static void members_place(Pool *pool, Member *members, int64_t count, int64_t length)
{
    int64_t *used = POOL_NEW(pool, int64_t, 2 * BLOCK);
    qsort(members, (size_t)count, sizeof *members, members_compare);
    for (Member *member = members; member < members + count; member++) {
        int64_t node = 1;
        while (node < BLOCK)
            node = 2 * node + (used[2 * node] + member->tokens.count > length);
        member->row = node - BLOCK;
        for (used[node] += member->tokens.count; node /= 2;)
            used[node] = min_i64(used[2 * node], used[2 * node + 1]);
    }
    qsort(members, (size_t)count, sizeof *members, members_compare);
}

static bool block_pack(Pool *pool, Packer *packer, Range block, Error *error)
{
    const Store *store = packer->corpus->store;
    int64_t *bounds = POOL_NEW(pool, int64_t, block.count + 1);
    if (!store_boundary(store, block.first, bounds, error) || !column_read(store->ends, block, bounds + 1, error))
        return false;
    Member *members = POOL_NEW(pool, Member, block.count);
    int64_t count = 0;
    for (int64_t i = 0; i < block.count; i++)
        if (bounds[i + 1] - bounds[i] <= packer->pack.length)
            members[count++] = (Member){{bounds[i], bounds[i + 1] - bounds[i]}};
    packer->pack.dropped += block.count - count;
    members_place(pool, members, count, packer->pack.length);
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
    bool ok = true;
    for (int64_t first = all.first; ok && first < range_end(all); first += BLOCK) {
        Pool scratch = {0};
        ok = block_pack(&scratch, &packer, range_piece(range_end(all), first, BLOCK), error);
        pool_free(&scratch);
    }
    pack_transfer_counts(&packer.pack, table);
    ok = ok && table_finish(table, error);
    pool_free(&pool);
    return ok;
}

bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, int64_t length, Error *error)
{
    const char *path = pool_format(pool, "%s/rows-%lld-%lld-%lld.h5", corpus->folder, (long long)corpus->first,
                                   (long long)corpus->count, (long long)length);
    Packer packer = {corpus, {length}};
    if (!shelf_provide(shelf, path, pack_make, &packer, error))
        return false;
    Table *table = table_open(pool, path);
    packer_attach_columns(&packer, table);
    Pack *pack = POOL_NEW(pool, Pack, 1);
    *pack = (Pack){length,       column_size(packer.bounds) - 1, .store = corpus->store, packer.members, packer.bounds,
                   corpus->packs};
    pack_transfer_counts(pack, table);
    corpus->packs = pack;
    return world_agree(shelf->world, table_check(table, error), error);
}

const Pack *pack_find(const Corpus *corpus, int64_t length)
{
    const Pack *pack = corpus->packs;
    while (pack && pack->length != length)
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
    bool *counted = POOL_NEW(&pool, bool, pack->length);
    int64_t at = row * pack->length;
    int64_t end = at + pack->length;
    bool ok = column_read(pack->members, (Range){bounds[0], 2 * count}, members, error);
    for (int64_t i = 0; ok && i < count; at += members[i++].count) {
        ASSERT(at + members[i].count <= end);
        ok = member_fill(pack->store, members[i], counted, batch, at, error);
    }
    for (int32_t position = 0; at < end; at++, position++) {
        batch->ids[at] = padding;
        batch->targets[at] = IGNORED_TARGET;
        batch->positions[at] = position;
    }
    pool_free(&pool);
    return ok;
}
