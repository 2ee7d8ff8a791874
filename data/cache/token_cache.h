/* A source's tokens in one table, with the bounds of its records. docs/data.md has the format. */
#pragma once

#include "data/cache/image_cache.h"
#include "data/records/columns.h"
#include "data/records/filters.h"

typedef struct {
    Column *tokens;
    Column *loss_mask;                          /* the loss mask; empty unless the records are conversations */
    Column *record_ends;                        /* of the records; in format 1, empty for documents */
    Column *record_index;                       /* how many records end by every 1,024th token; NULL in format 1 */
    Column *record_keys;                        /* of the records, if they were deduplicated; NULL in format 1 */
    int64_t result_counts[FILTER_RESULT_COUNT]; /* the records that met each */
    int64_t form_counts[FORM_COUNT];            /* of those that were kept; all 0 in format 1 */
    int64_t characters;                         /* in those that were kept */
    int64_t trained_tokens;                     /* in conversations */
    ImageCache images;
} TokenCache;

/* Creates the columns in a new table, or opens those of an old one. `vision` may be NULL. */
void token_cache_attach(Pool *pool, TokenCache *store, Table *table, int64_t vocabulary, const Vision *vision);

/* Writes them to a new table, or reads them from an old one. */
void token_cache_transfer_counts(TokenCache *store, Table *table);

/* Opens a store until the pool is freed. */
MUST_CHECK bool token_cache_open(Pool *pool, TableFile file, const Vision *vision, TokenCache *store, Error *error);

/* `store` may be NULL. */
static inline bool token_cache_has_conversations(const TokenCache *store)
{
    return store && store->loss_mask && column_size(store->loss_mask) > 0;
}

/* Ends a record after the tokens that have been appended. */
void token_cache_end_record(TokenCache *store);

/* Where one of the records starts, or the last one ends. */
MUST_CHECK bool token_cache_record_start(const TokenCache *store, int64_t record, int64_t *token, Error *error);

/* Says of each of some tokens whether it is the last of its record. The cost does not depend on the store's size. */
MUST_CHECK bool token_cache_mark_record_ends(const TokenCache *store, Range tokens, bool *is_last, Error *error);
