/* The cache writer appends encoded records to a new token cache. It sees them in the files' order, so it makes the
 * decisions that depend on earlier ones: deduplication, whether the source holds documents or conversations, and the
 * filter result of a record in several pieces. */
#pragma once

#include "core/log.h"
#include "data/cache/deduplication.h"
#include "data/cache/token_cache.h"
#include "data/files/input_files.h"
#include "data/records/record.h"

typedef struct {
    Log *log;
    InputFiles files;
    const Filters *filters;
    bool skips_bad;
    const Vision *vision;
    const ColumnMapping *columns; /* some record must have each that is named; or NULL */

    Table *table;
    TokenCache cache;
    DedupSet seen_keys, validation_keys;
    uint32_t columns_seen;
    /* These describe the record whose pieces are arriving. */
    FilterResult result;
    int64_t first_token;
    int64_t characters;

    /* Under on_error: stop, reading goes on a little after the first bad record, to see if skipping would help. */
    Error first_error;
    int64_t records_after, bytes_after;
} CacheWriter;

/* Creates the file. The caller has set the writer's first six members. */
void cache_writer_begin(Pool *pool, CacheWriter *writer, TableFile file, int64_t vocab_size);

/* Makes the writer drop every record that is also in `validation`, a cache of deduplicated records. */
MUST_CHECK bool cache_writer_exclude_validation(CacheWriter *writer, const TokenCache *validation, Error *error);

MUST_CHECK bool cache_writer_add(CacheWriter *writer, const Buffer *records, Error *error);

/* `read_error` says why the records end early, or is NULL. A bad record before that point is reported in its place. */
MUST_CHECK bool cache_writer_finish(CacheWriter *writer, const Error *read_error, Error *error);
