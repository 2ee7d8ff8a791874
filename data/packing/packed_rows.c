/* Opens packed rows from the cache, and turns one into a batch's ids, targets and positions. */
#include "data/packing/packed_rows.h"

#include <string.h>

#include "data/packing/packer.h"
#include "data/packing/seq2seq.h"
#include "kernels/ops.h"

bool packed_rows_open(Pool *pool, const CacheFolder *folder, Corpus *corpus, RowShape shape, PackingRules rules,
                      Error *error)
{
    const char *encoder = shape.encoder_length ? pool_format(pool, "-%lld", (long long)shape.encoder_length) : "";
    const char *room = shape.max_tokens ? pool_format(pool, "-leaving-%lld", (long long)shape.max_tokens) : "";
    const char *name = pool_format(pool, "rows-%lld-%lld-%lld%s%s%s%s.h5", (long long)corpus->first_token,
                                   (long long)corpus->token_count, (long long)shape.sequence_length, encoder, room,
                                   rules.one_record_per_row ? "-alone" : "", rules.truncates ? "-truncated" : "");
    TableRequest request = {.entry = &corpus->cache_entry,
                            .name = name,
                            .build = packer_build_table,
                            .task = &(PackingTask){corpus, shape, rules}};
    TableFile file;
    if (!cache_folder_provide_table(pool, folder, request, &file, error))
        return false;
    Table *table = table_open(pool, file);
    PackedRows *packed = POOL_NEW(pool, PackedRows, 1);
    *packed = (PackedRows){.shape = shape, .token_cache = corpus->token_cache, .next = corpus->packings};
    packer_read_table(packed, table);
    corpus->packings = packed;
    return world_all_ok(folder->world, table_check(table, error), error);
}

const PackedRows *packed_rows_find(const Corpus *corpus, RowShape shape)
{
    const PackedRows *packed = corpus->packings;
    while (packed && !row_shape_equal(packed->shape, shape))
        packed = packed->next;
    return packed;
}

int corpus_packing_count(const Corpus *corpus)
{
    int count = 0;
    for (const PackedRows *packed = corpus->packings; packed; packed = packed->next)
        count++;
    return count;
}

const char *packed_rows_suggestion(Pool *pool, const PackedRows *packed)
{
    const char *length = pool_format(pool, "sequence_length %lld", (long long)packed->suggested_shape.sequence_length);
    const char *encoder = pool_format(pool, "encoder_length %lld", (long long)packed->suggested_shape.encoder_length);
    if (packed->suggested_shape.encoder_length == packed->shape.encoder_length)
        return length;
    return packed->suggested_shape.sequence_length == packed->shape.sequence_length
               ? encoder
               : pool_format(pool, "%s with %s", length, encoder);
}

/* Writes one record from the batch's token `at` on. `loss_mask` is scratch for its tokens. */
static bool record_fill(const TokenCache *cache, Range tokens, bool *loss_mask, Batch *batch, int64_t at, Error *error)
{
    memset(loss_mask, true, (size_t)tokens.count);
    if (!column_read(cache->tokens, tokens, batch->input_ids + at, error) ||
        (token_cache_has_conversations(cache) && !column_read(cache->loss_mask, tokens, loss_mask, error)))
        return false;
    for (int32_t i = 0; i < tokens.count; i++, at++) {
        batch->targets[at] = i + 1 < tokens.count && loss_mask[i + 1] ? batch->input_ids[at + 1] : IGNORE_INDEX;
        batch->positions[at] = i;
    }
    return true;
}

/* Writes the records one after another from the batch's token `*at` on, and advances that. */
static bool records_fill(const PackedRows *packed, const Range *records, int64_t count, Batch *batch, int64_t *at,
                         Error *error)
{
    Pool pool = {0};
    bool *loss_mask = POOL_NEW(&pool, bool, packed->shape.sequence_length);
    int64_t end = *at + packed->shape.sequence_length;
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        ASSERT(*at + records[i].count <= end);
        ok = record_fill(packed->token_cache, records[i], loss_mask, batch, *at, error);
        *at += records[i].count;
    }
    pool_free(&pool);
    return ok;
}

bool packed_rows_fill(const PackedRows *packed, int64_t index, int32_t pad_token, Batch *batch, int64_t row,
                      Error *error)
{
    int64_t bounds[2];
    if (!column_read(packed->row_bounds, (Range){index, 2}, bounds, error))
        return false;
    const TokenCache *cache = packed->token_cache;
    Pool pool = {0};
    int64_t count = (bounds[1] - bounds[0]) / 2; /* a record takes two values */
    Range *records = POOL_NEW(&pool, Range, count);
    int64_t first = row * packed->shape.sequence_length;
    int64_t at = first;
    bool ok = column_read(packed->records, (Range){bounds[0], 2 * count}, records, error);
    if (encoder_reads_prompts(&batch->shape.encoder))
        ok = ok && seq2seq_fill_row(cache, records, count, batch, &at, error);
    else
        ok = ok && records_fill(packed, records, count, batch, &at, error);
    batch->lengths[row] = (int32_t)(at - first);
    for (int32_t position = 0; at < first + packed->shape.sequence_length; at++, position++) {
        batch->input_ids[at] = pad_token;
        batch->targets[at] = IGNORE_INDEX;
        batch->positions[at] = position;
    }
    ok = ok && (!cache->images.vision || image_cache_fill_row(&cache->images, records, count, batch, row, error));
    pool_free(&pool);
    return ok;
}
