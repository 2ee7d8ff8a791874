/* A source's filters decide which records it keeps. Each record gets a filter result, which says why if it is dropped.
 */
#pragma once

#include "core/config/fields.h"

typedef enum {
    RECORD_KEPT,
    RECORD_EMPTY,
    RECORD_TOO_SHORT,
    RECORD_TOO_LONG,
    RECORD_NOT_INCLUDED,
    RECORD_EXCLUDED,
    RECORD_DUPLICATE,
    RECORD_IN_VALIDATION, /* a duplicate of a validation record */
    RECORD_IDENTICAL,     /* a preference pair whose two sides have the same tokens */
    RECORD_BAD,
    RECORD_FATAL, /* the record is not the cause, so skipping it would not help */
    FILTER_RESULT_COUNT = RECORD_FATAL,
} FilterResult;

/* The names that caches and statistics have for the results. */
extern const char *const filter_result_names[FILTER_RESULT_COUNT];

typedef struct {
    const Node *node; /* one expression or a list */
    struct pcre2_real_code_8 **compiled;
    int count;
} RegexList;

typedef struct {
    int64_t min_chars, max_chars; /* a maximum of 0 is none */
    RegexList include, exclude;
    bool deduplicate;
} Filters;

/* `node` may be NULL. */
MUST_CHECK bool filters_read(Pool *pool, const Node *node, Filters *filters, Error *error);
json_t *filters_write(const Filters *filters);

FilterResult filters_check_length(const Filters *filters, int64_t characters);

/* Applies `include` and `exclude` to valid UTF-8. A search that exceeds PCRE2's limits gives RECORD_BAD and an error.
 */
FilterResult filters_check_text(const Filters *filters, Text text, Error *error);
