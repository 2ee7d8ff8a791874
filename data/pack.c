#include "data/pack.h"

#include <string.h>

#include "data/packer.h"
#include "data/pairs.h"
#include "kernels/ops.h"

bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, PackShape shape, PackRules rules, Error *error)
{
    const char *encoder = shape.encoder_length ? pool_format(pool, "-%lld", (long long)shape.encoder_length) : "";
    const char *name =
        pool_format(pool, "rows-%lld-%lld-%lld%s%s%s.h5", (long long)corpus->first, (long long)corpus->count,
                    (long long)shape.length, encoder, rules.alone ? "-alone" : "", rules.truncates ? "-truncated" : "");
    TableOrder order = {
        .cache = &corpus->cache, .name = name, .make = pack_make, .task = &(PackTask){corpus, shape, rules}};
    TableFile file;
    if (!shelf_provide(pool, shelf, order, &file, error))
        return false;
    Table *table = table_open(pool, file);
    Pack *pack = POOL_NEW(pool, Pack, 1);
    *pack = (Pack){.shape = shape, .store = corpus->store, .next = corpus->packs};
    pack_read(pack, table);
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

const char *pack_ample_text(Pool *pool, const Pack *pack)
{
    const char *length = pool_format(pool, "sequence_length %lld", (long long)pack->ample.length);
    const char *encoder = pool_format(pool, "encoder_length %lld", (long long)pack->ample.encoder_length);
    if (pack->ample.encoder_length == pack->shape.encoder_length)
        return length;
    return pack->ample.length == pack->shape.length ? encoder : pool_format(pool, "%s with %s", length, encoder);
}

static bool member_fill(const Store *store, Range tokens, bool *counted, Batch *batch, int64_t at, Error *error)
{
    memset(counted, true, (size_t)tokens.count);
    if (!column_read(store->tokens, tokens, batch->ids + at, error) ||
        (store_holds_conversations(store) && !column_read(store->counted, tokens, counted, error)))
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
    batch->lengths[row] = (int32_t)(pack->shape.length - (end - at));
    for (int32_t position = 0; at < end; at++, position++) {
        batch->ids[at] = padding;
        batch->targets[at] = IGNORED_TARGET;
        batch->positions[at] = position;
    }
    ok = ok && (!pack->store->gallery.vision || gallery_fill(&pack->store->gallery, members, count, batch, row, error));
    pool_free(&pool);
    return ok;
}
