/* Writes encoded records to a new store. It sees them in the files' order, so it makes the decisions that depend on
 * earlier ones: duplicates, the kind of the source, and the fate of a record in several pieces. */
#pragma once

#include "core/log.h"
#include "data/cache/duplicates.h"
#include "data/cache/store.h"
#include "data/records/inputs.h"
#include "data/records/record.h"

typedef struct {
    Log *log;
    InputFiles files;
    const Filters *filters;
    bool skips_bad;
    const Vision *vision;

    Table *table;
    Store store;
    Seen seen;
    Fate fate;           /* of the record under way */
    int64_t first_token; /* likewise */
    int64_t characters;
} Collector;

/* The first five members must be set. */
void collector_begin(Pool *pool, Collector *collector, const char *path, int64_t vocabulary);
MUST_CHECK bool collector_add(Collector *collector, const Buffer *parcel, Error *error);
MUST_CHECK bool collector_finish(Collector *collector, Error *error);
