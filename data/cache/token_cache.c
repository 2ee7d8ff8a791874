#include "data/cache/token_cache.h"

#include <string.h>

enum { INDEX_STRIDE = 1024 };

void token_cache_attach(Pool *pool, TokenCache *store, Table *table, int64_t vocabulary, const Vision *vision)
{
    store->tokens =
        table_column(table, "tokens", vocabulary <= UINT16_MAX + 1 ? COLUMN_TYPE_UINT16 : COLUMN_TYPE_INT32);
    store->loss_mask = table_column(table, "counted", COLUMN_TYPE_BOOL);
    store->record_ends = table_column(table, "ends", COLUMN_TYPE_INT64);
    if (table_format_version(table) >= 2) {
        store->record_index = table_column(table, "index", COLUMN_TYPE_INT64);
        store->record_keys = table_column(table, "keys", COLUMN_TYPE_INT64);
    }
    image_cache_attach(pool, &store->images, table, vision);
}

void token_cache_transfer_counts(TokenCache *store, Table *table)
{
    for (int fate = 0; fate < FILTER_RESULT_COUNT; fate++)
        if (fate != RECORD_IN_VALIDATION || table_format_version(table) >= 2)
            table_transfer_count(table, filter_result_names[fate], &store->result_counts[fate]);
    for (int form = 0; form < FORM_COUNT && table_format_version(table) >= 2; form++)
        table_transfer_count(table, form_names[form], &store->form_counts[form]);
    table_transfer_count(table, "characters", &store->characters);
    table_transfer_count(table, "counted_tokens", &store->trained_tokens);
}

bool token_cache_open(Pool *pool, TableFile file, const Vision *vision, TokenCache *store, Error *error)
{
    Table *table = table_open(pool, file);
    *store = (TokenCache){0};
    /* Ids are read as 32 bits, however they are stored. */
    token_cache_attach(pool, store, table, INT32_MAX, vision);
    token_cache_transfer_counts(store, table);
    return table_check(table, error) && image_cache_open(pool, &store->images, error);
}

void token_cache_end_record(TokenCache *store)
{
    int64_t end = column_size(store->tokens);
    int64_t earlier = column_size(store->record_ends);
    while (column_size(store->record_index) * INDEX_STRIDE < end)
        column_append(store->record_index, &earlier, 1);
    column_append(store->record_ends, &end, 1);
}

bool token_cache_record_start(const TokenCache *store, int64_t record, int64_t *token, Error *error)
{
    *token = 0;
    return !record || column_read(store->record_ends, (Range){record - 1, 1}, token, error);
}

static bool index_read(const TokenCache *store, int64_t entry, int64_t *records, Error *error)
{
    *records = column_size(store->record_ends);
    return entry >= column_size(store->record_index) ||
           column_read(store->record_index, (Range){entry, 1}, records, error);
}

bool token_cache_mark_record_ends(const TokenCache *store, Range tokens, bool *is_last, Error *error)
{
    int64_t first = 0;
    int64_t end = 0;
    if (!index_read(store, tokens.first / INDEX_STRIDE, &first, error) ||
        !index_read(store, ceil_div(range_end(tokens), INDEX_STRIDE), &end, error))
        return false;
    Pool pool = {0};
    Range records = {first, max_i64(0, end - first)};
    int64_t *ends = POOL_NEW(&pool, int64_t, records.count);
    bool ok = column_read(store->record_ends, records, ends, error);
    memset(is_last, 0, (size_t)tokens.count);
    for (int64_t i = 0; ok && i < records.count; i++)
        if (range_contains(tokens, ends[i] - 1))
            is_last[ends[i] - 1 - tokens.first] = true;
    pool_free(&pool);
    return ok;
}
