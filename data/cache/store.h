/* A source's tokens in one table, with the bounds of its records. docs/data.md has the format. */
#pragma once

#include "data/cache/gallery.h"
#include "data/records/columns.h"
#include "data/records/filters.h"

typedef struct {
    Column *tokens;
    Column *counted;        /* the loss mask; empty unless the records are conversations */
    Column *ends;           /* of the records; in format 1, empty for documents */
    Column *index;          /* how many records end by every 1,024th token; NULL in format 1 */
    Column *keys;           /* of the records, if they were deduplicated; NULL in format 1 */
    int64_t fates[FATES];   /* the records that met each */
    int64_t forms[FORMS];   /* of those that were kept; all 0 in format 1 */
    int64_t characters;     /* in those that were kept */
    int64_t counted_tokens; /* in conversations */
    Gallery gallery;
} Store;

/* Creates the columns in a new table, or opens those of an old one. `vision` may be NULL. */
void store_attach(Pool *pool, Store *store, Table *table, int64_t vocabulary, const Vision *vision);

/* Writes them to a new table, or reads them from an old one. */
void store_transfer_counts(Store *store, Table *table);

/* Opens a store until the pool is freed. */
MUST_CHECK bool store_open(Pool *pool, TableFile file, const Vision *vision, Store *store, Error *error);

/* `store` may be NULL. */
static inline bool store_holds_conversations(const Store *store)
{
    return store && store->counted && column_size(store->counted) > 0;
}

/* Ends a record after the tokens that have been appended. */
void store_end_record(Store *store);

/* Where one of the records starts, or the last one ends. */
MUST_CHECK bool store_boundary(const Store *store, int64_t record, int64_t *token, Error *error);

/* Says of each of some tokens whether it is the last of its record. The cost does not depend on the store's size. */
MUST_CHECK bool store_mark_ends(const Store *store, Range tokens, bool *is_last, Error *error);
