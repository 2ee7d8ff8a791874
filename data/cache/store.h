/* A source's tokens in one table. docs/data.md has the format. */
#pragma once

#include "data/cache/gallery.h"
#include "data/records/filters.h"

typedef struct {
    Column *tokens;
    Column *counted, *ends; /* empty unless the records are conversations */
    int64_t fates[FATES];   /* the records that met each */
    int64_t characters;     /* in those that were kept */
    int64_t counted_tokens; /* in conversations */
    Gallery gallery;
} Store;

static inline void store_attach_columns(Store *store, Table *table, int64_t vocabulary)
{
    store->tokens = table_column(table, "tokens", vocabulary <= UINT16_MAX + 1 ? COLUMN_SHORT_IDS : COLUMN_IDS);
    store->counted = table_column(table, "counted", COLUMN_FLAGS);
    store->ends = table_column(table, "ends", COLUMN_OFFSETS);
}

/* Writes them to a new table, or reads them from an old one. */
static inline void store_transfer_counts(Store *store, Table *table)
{
    for (int fate = 0; fate < FATES; fate++)
        table_count(table, fate_names[fate], &store->fates[fate]);
    table_count(table, "characters", &store->characters);
    table_count(table, "counted_tokens", &store->counted_tokens);
}
