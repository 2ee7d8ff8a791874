/* Writes encoded records to a new store. It sees them in the files' order, so it makes the decisions that depend on
 * earlier ones: duplicates, the kind of the source, and the fate of a record in several pieces. */
#pragma once

#include "core/log.h"
#include "data/cache/duplicates.h"
#include "data/cache/store.h"
#include "data/files/inputs.h"
#include "data/records/record.h"

typedef struct {
    Log *log;
    InputFiles files;
    const Filters *filters;
    bool skips_bad;
    const Vision *vision;
    const Columns *columns; /* some record must have each that is named; or NULL */

    Table *table;
    Store store;
    Seen seen, held_out;
    uint32_t columns_met;
    Fate fate;           /* of the record under way */
    int64_t first_token; /* likewise */
    int64_t characters;

    /* Under on_error: stop, reading goes on a little after the first bad record, to see if skipping would help. */
    Error fault;
    int64_t records_after, bytes_after;
} Collector;

/* The first six members must be set. */
void collector_begin(Pool *pool, Collector *collector, TableFile file, int64_t vocabulary);

/* Has every record dropped that is also in `validation`, a store of deduplicated records. */
MUST_CHECK bool collector_hold_out(Collector *collector, const Store *validation, Error *error);

MUST_CHECK bool collector_add(Collector *collector, const Buffer *parcel, Error *error);

/* `read_error` says why the records end early, or is NULL. A bad record before that point is reported in its place. */
MUST_CHECK bool collector_finish(Collector *collector, const Error *read_error, Error *error);
