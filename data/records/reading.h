/* The keys of a source that decide how its files become tokens. */
#pragma once

#include "data/files/inputs.h"
#include "data/records/columns.h"
#include "data/records/filters.h"

/* Changes whenever the same files and settings would give other tokens, so that older caches are passed over. */
enum { PREPARATION_RULES = 2 };

typedef enum {
    ON_ERROR_STOP,
    ON_ERROR_SKIP,
} OnError;

typedef struct {
    FileFormat format;
    const char *field; /* NULL to go by each record's keys */
    Columns columns;
    OnError on_error;
    Filters filters;
    const Node *filters_node;
} Reading;

extern const Field reading_fields[];

/* The files' names for all the columns that can mean something. No other column is ever read. */
Names reading_columns(Pool *pool, const Reading *reading);

/* As a recipe would give them. */
json_t *reading_write(const Reading *reading);

/* The first key whose values differ, such as "filters.min_chars", or NULL. */
const char *reading_difference(Pool *pool, const Reading *a, const Reading *b);
