/* The read options: those keys of a source that decide how its files become tokens. */
#pragma once

#include "data/files/input_files.h"
#include "data/records/columns.h"
#include "data/records/filters.h"
#include "optim/objective.h"

/* Changes whenever the same files and settings would give other tokens, so that older caches are passed over. */
enum { PREPARATION_VERSION = 2 };

typedef enum {
    ON_ERROR_STOP,
    ON_ERROR_SKIP,
} OnError;

typedef struct {
    FileFormat format;
    const char *field; /* NULL to go by each record's keys */
    ColumnMapping columns;
    OnError on_error;
    Filters filters;
    const Node *filters_node;

    /* No recipe gives these: data/sources/source_objective.h sets them. */
    ObjectiveKind objective;
    int reward_matches; /* a bit for each RewardMatch that must be able to use every record's answer */
} ReadOptions;

extern const Field read_options_fields[];

/* Returns the files' names for all the columns that can mean something. Only rewards see any other. */
StringList read_options_columns(Pool *pool, const ReadOptions *options);

/* Returns the options as a new object, as a recipe would give them. */
json_t *read_options_write(const ReadOptions *options);

/* Returns the first key whose values differ, such as "filters.min_chars", or NULL. */
const char *read_options_difference(Pool *pool, const ReadOptions *a, const ReadOptions *b);
