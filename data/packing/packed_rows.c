#include "data/packing/packed_rows.h"

#include <string.h>

#include "data/packing/packer.h"
#include "data/packing/seq2seq.h"
#include "kernels/ops.h"

bool packed_rows_open(Pool *pool, const CacheFolder *shelf, Corpus *corpus, RowShape shape, PackingRules rules,
                      Error *error)
{
    const char *encoder = shape.encoder_length ? pool_format(pool, "-%lld", (long long)shape.encoder_length) : "";
    const char *name = pool_format(pool, "rows-%lld-%lld-%lld%s%s%s.h5", (long long)corpus->first_token,
                                   (long long)corpus->token_count, (long long)shape.sequence_length, encoder,
                                   rules.one_record_per_row ? "-alone" : "", rules.truncates ? "-truncated" : "");
    TableRequest order = {.entry = &corpus->cache_entry,
                          .name = name,
                          .build = packer_build_table,
                          .task = &(PackingTask){corpus, shape, rules}};
    TableFile file;
    if (!cache_folder_provide_table(pool, shelf, order, &file, error))
        return false;
    Table *table = table_open(pool, file);
    PackedRows *pack = POOL_NEW(pool, PackedRows, 1);
    *pack = (PackedRows){.shape = shape, .token_cache = corpus->token_cache, .next = corpus->packings};
    packer_read_table(pack, table);
    corpus->packings = pack;
    return world_all_ok(shelf->world, table_check(table, error), error);
}

const PackedRows *packed_rows_find(const Corpus *corpus, RowShape shape)
{
    const PackedRows *pack = corpus->packings;
    while (pack &&
           (pack->shape.sequence_length != shape.sequence_length || pack->shape.encoder_length != shape.encoder_length))
        pack = pack->next;
    return pack;
}

int corpus_packing_count(const Corpus *corpus)
{
    int count = 0;
    for (const PackedRows *pack = corpus->packings; pack; pack = pack->next)
        count++;
    return count;
}

const char *packed_rows_suggestion(Pool *pool, const PackedRows *pack)
{
    const char *length = pool_format(pool, "sequence_length %lld", (long long)pack->suggested_shape.sequence_length);
    const char *encoder = pool_format(pool, "encoder_length %lld", (long long)pack->suggested_shape.encoder_length);
    if (pack->suggested_shape.encoder_length == pack->shape.encoder_length)
        return length;
    return pack->suggested_shape.sequence_length == pack->shape.sequence_length
               ? encoder
               : pool_format(pool, "%s with %s", length, encoder);
}

static bool member_fill(const TokenCache *store, Range tokens, bool *counted, Batch *batch, int64_t at, Error *error)
{
    memset(counted, true, (size_t)tokens.count);
    if (!column_read(store->tokens, tokens, batch->input_ids + at, error) ||
        (token_cache_has_conversations(store) && !column_read(store->loss_mask, tokens, counted, error)))
        return false;
    for (int32_t i = 0; i < tokens.count; i++, at++) {
        batch->targets[at] = i + 1 < tokens.count && counted[i + 1] ? batch->input_ids[at + 1] : IGNORE_INDEX;
        batch->positions[at] = i;
    }
    return true;
}

bool packed_rows_fill(const PackedRows *pack, int64_t index, int32_t padding, Batch *batch, int64_t row, Error *error)
{
    int64_t bounds[2];
    if (!column_read(pack->row_bounds, (Range){index, 2}, bounds, error))
        return false;
    Pool pool = {0};
    int64_t count = (bounds[1] - bounds[0]) / 2;
    Range *members = POOL_NEW(&pool, Range, count);
    bool *counted = POOL_NEW(&pool, bool, pack->shape.sequence_length);
    int64_t at = row * pack->shape.sequence_length;
    int64_t end = at + pack->shape.sequence_length;
    bool in_pairs = encoder_reads_prompts(&batch->shape.encoder);
    bool ok = column_read(pack->records, (Range){bounds[0], 2 * count}, members, error) &&
              (!in_pairs || seq2seq_fill_row(pack->token_cache, members, count, batch, &at, error));
    for (int64_t i = 0; ok && !in_pairs && i < count; at += members[i++].count) {
        ASSERT(at + members[i].count <= end);
        ok = member_fill(pack->token_cache, members[i], counted, batch, at, error);
    }
    batch->lengths[row] = (int32_t)(pack->shape.sequence_length - (end - at));
    for (int32_t position = 0; at < end; at++, position++) {
        batch->input_ids[at] = padding;
        batch->targets[at] = IGNORE_INDEX;
        batch->positions[at] = position;
    }
    ok = ok && (!pack->token_cache->images.vision ||
                image_cache_fill_row(&pack->token_cache->images, members, count, batch, row, error));
    pool_free(&pool);
    return ok;
}
