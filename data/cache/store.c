#include "data/cache/store.h"

#include <string.h>

enum { INDEX_STRIDE = 1024 };

void store_attach(Pool *pool, Store *store, Table *table, int64_t vocabulary, const Vision *vision)
{
    store->tokens = table_column(table, "tokens", vocabulary <= UINT16_MAX + 1 ? COLUMN_SHORT_IDS : COLUMN_IDS);
    store->counted = table_column(table, "counted", COLUMN_FLAGS);
    store->ends = table_column(table, "ends", COLUMN_OFFSETS);
    if (table_format_version(table) >= 2) {
        store->index = table_column(table, "index", COLUMN_OFFSETS);
        store->keys = table_column(table, "keys", COLUMN_OFFSETS);
    }
    gallery_attach(pool, &store->gallery, table, vision);
}

void store_transfer_counts(Store *store, Table *table)
{
    for (int fate = 0; fate < FATES; fate++)
        if (fate != FATE_HELD_OUT || table_format_version(table) >= 2)
            table_count(table, fate_names[fate], &store->fates[fate]);
    for (int form = 0; form < FORMS && table_format_version(table) >= 2; form++)
        table_count(table, form_names[form], &store->forms[form]);
    table_count(table, "characters", &store->characters);
    table_count(table, "counted_tokens", &store->counted_tokens);
}

bool store_open(Pool *pool, TableFile file, const Vision *vision, Store *store, Error *error)
{
    Table *table = table_open(pool, file);
    *store = (Store){0};
    /* Ids are read as 32 bits, however they are stored. */
    store_attach(pool, store, table, INT32_MAX, vision);
    store_transfer_counts(store, table);
    return table_check(table, error) && gallery_open(pool, &store->gallery, error);
}

void store_end_record(Store *store)
{
    int64_t end = column_size(store->tokens);
    int64_t earlier = column_size(store->ends);
    while (column_size(store->index) * INDEX_STRIDE < end)
        column_append(store->index, &earlier, 1);
    column_append(store->ends, &end, 1);
}

bool store_boundary(const Store *store, int64_t record, int64_t *token, Error *error)
{
    *token = 0;
    return !record || column_read(store->ends, (Range){record - 1, 1}, token, error);
}

static bool index_read(const Store *store, int64_t entry, int64_t *records, Error *error)
{
    *records = column_size(store->ends);
    return entry >= column_size(store->index) || column_read(store->index, (Range){entry, 1}, records, error);
}

bool store_mark_ends(const Store *store, Range tokens, bool *is_last, Error *error)
{
    int64_t first = 0;
    int64_t end = 0;
    if (!index_read(store, tokens.first / INDEX_STRIDE, &first, error) ||
        !index_read(store, divide_up(range_end(tokens), INDEX_STRIDE), &end, error))
        return false;
    Pool pool = {0};
    Range records = {first, max_i64(0, end - first)};
    int64_t *ends = POOL_NEW(&pool, int64_t, records.count);
    bool ok = column_read(store->ends, records, ends, error);
    memset(is_last, 0, (size_t)tokens.count);
    for (int64_t i = 0; ok && i < records.count; i++)
        if (range_contains(tokens, ends[i] - 1))
            is_last[ends[i] - 1 - tokens.first] = true;
    pool_free(&pool);
    return ok;
}
