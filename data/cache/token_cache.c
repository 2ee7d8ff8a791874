/* The columns and counts of a token cache. Their names are part of the stored format. */
#include "data/cache/token_cache.h"

#include <string.h>

void token_cache_attach_records(TokenCache *cache, Table *table)
{
    cache->record_ends = table_column(table, "ends", COLUMN_TYPE_INT64);
    if (table_format_version(table) >= 2)
        cache->record_index = table_column(table, "index", COLUMN_TYPE_INT64);
}

void token_cache_attach(Pool *pool, TokenCache *cache, Table *table, int64_t vocab_size, const Vision *vision)
{
    cache->tokens =
        table_column(table, "tokens", vocab_size <= UINT16_MAX + 1 ? COLUMN_TYPE_UINT16 : COLUMN_TYPE_INT32);
    cache->loss_mask = table_column(table, "counted", COLUMN_TYPE_BOOL);
    token_cache_attach_records(cache, table);
    if (table_format_version(table) >= 2)
        cache->record_keys = table_column(table, "keys", COLUMN_TYPE_INT64);
    if (table_has_count(table, "facts_size"))
        cache->record_facts = table_column(table, "facts", COLUMN_TYPE_INT64);
    image_cache_attach(pool, &cache->images, table, vision);
}

/* Earlier releases lack the count if they lack what it counts. */
static void optional_count_transfer(Table *table, const char *name, int64_t *value)
{
    if (table_has_count(table, name))
        table_transfer_count(table, name, value);
}

void token_cache_transfer_counts(TokenCache *cache, Table *table)
{
    for (int result = 0; result < FILTER_RESULT_COUNT; result++) {
        if (result == RECORD_IN_VALIDATION || result == RECORD_IDENTICAL)
            optional_count_transfer(table, filter_result_names[result], &cache->result_counts[result]);
        else
            table_transfer_count(table, filter_result_names[result], &cache->result_counts[result]);
    }
    for (int form = 0; form < FORM_COUNT; form++)
        optional_count_transfer(table, form_names[form], &cache->form_counts[form]);
    optional_count_transfer(table, "plain_prompts", &cache->plain_prompts);
    table_transfer_count(table, "characters", &cache->characters);
    table_transfer_count(table, "counted_tokens", &cache->trained_tokens);
    if (!table_has_count(table, "columns")) {
        cache->columns_seen = UINT32_MAX; /* its writer has checked them */
        return;
    }
    table_transfer_count(table, "columns", &cache->columns_seen);
    table_transfer_count(table, "next_piece", &cache->next_piece);
}

void token_cache_add_counts(TokenCache *total, const TokenCache *part)
{
    for (int result = 0; result < FILTER_RESULT_COUNT; result++)
        total->result_counts[result] += part->result_counts[result];
    for (int form = 0; form < FORM_COUNT; form++)
        total->form_counts[form] += part->form_counts[form];
    total->plain_prompts += part->plain_prompts;
    total->characters += part->characters;
    total->trained_tokens += part->trained_tokens;
    total->columns_seen |= part->columns_seen;
}

bool token_cache_open(Pool *pool, TableFile file, const Vision *vision, TokenCache *cache, Error *error)
{
    Table *table = table_open(pool, file);
    *cache = (TokenCache){0};
    /* Ids are read as 32 bits, however they are stored. */
    token_cache_attach(pool, cache, table, INT32_MAX, vision);
    token_cache_transfer_counts(cache, table);
    return table_check(table, error) && image_cache_open(pool, &cache->images, error);
}

void token_cache_end_record(TokenCache *cache, int64_t end)
{
    int64_t earlier_records = column_size(cache->record_ends);
    while (column_size(cache->record_index) * RECORD_INDEX_STRIDE < end)
        column_append(cache->record_index, &earlier_records, 1);
    column_append(cache->record_ends, &end, 1);
}

bool token_cache_record_start(const TokenCache *cache, int64_t record, int64_t *token, Error *error)
{
    *token = 0;
    return !record || column_read(cache->record_ends, (Range){record - 1, 1}, token, error);
}

/* Counts the records that end by the token of an entry in the index, whether or not the cache has one. */
static bool index_read(const TokenCache *cache, int64_t entry, int64_t *records, Error *error)
{
    if (!cache->record_index)
        return column_count_below(cache->record_ends, entry * RECORD_INDEX_STRIDE + 1, records, error);
    *records = column_size(cache->record_ends);
    return entry >= column_size(cache->record_index) ||
           column_read(cache->record_index, (Range){entry, 1}, records, error);
}

/* Finds a short range of records that has all those that end within `tokens`. */
static bool records_near(const TokenCache *cache, Range tokens, Range *records, Error *error)
{
    int64_t end = 0;
    if (!index_read(cache, tokens.first / RECORD_INDEX_STRIDE, &records->first, error) ||
        !index_read(cache, ceil_div(range_end(tokens), RECORD_INDEX_STRIDE), &end, error))
        return false;
    records->count = max_i64(0, end - records->first);
    return true;
}

bool token_cache_count_records(const TokenCache *cache, int64_t token, int64_t *records, Error *error)
{
    Range near = {0, column_size(cache->record_ends)};
    return (!cache->record_index || records_near(cache, (Range){token, 0}, &near, error)) &&
           column_count_below_within(cache->record_ends, near, token + 1, records, error);
}

bool token_cache_mark_record_ends(const TokenCache *cache, Range tokens, bool *ends_record, Error *error)
{
    Range records = {0};
    if (!records_near(cache, tokens, &records, error))
        return false;
    Pool pool = {0};
    int64_t *ends = POOL_NEW(&pool, int64_t, records.count);
    bool ok = column_read(cache->record_ends, records, ends, error);
    memset(ends_record, 0, (size_t)tokens.count);
    for (int64_t i = 0; ok && i < records.count; i++)
        if (range_contains(tokens, ends[i] - 1))
            ends_record[ends[i] - 1 - tokens.first] = true;
    pool_free(&pool);
    return ok;
}
