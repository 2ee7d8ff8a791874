/* Which records a source keeps, and what became of the others. */
#pragma once

#include "core/fields.h"

typedef enum {
    FATE_KEPT,
    FATE_EMPTY,
    FATE_TOO_SHORT,
    FATE_TOO_LONG,
    FATE_NOT_INCLUDED,
    FATE_EXCLUDED,
    FATE_DUPLICATE,
    FATE_HELD_OUT, /* a duplicate of a validation record */
    FATE_BAD,
    FATE_FATAL, /* no fault of the record's, so skipping it would not help */
    FATES = FATE_FATAL,
} Fate;

/* As caches and statistics name them. */
extern const char *const fate_names[FATES];

typedef struct {
    const Node *node; /* one expression or a list */
    struct pcre2_real_code_8 **compiled;
    int count;
} Expressions;

typedef struct {
    int64_t min_chars, max_chars; /* a maximum of 0 is none */
    Expressions include, exclude;
    bool deduplicate;
} Filters;

/* `node` may be NULL. */
MUST_CHECK bool filters_read(Pool *pool, const Node *node, Filters *filters, Error *error);
json_t *filters_write(const Filters *filters);

Fate filters_judge_length(const Filters *filters, int64_t characters);

/* For valid UTF-8. A search that exceeds PCRE2's limits gives FATE_BAD and an error. */
Fate filters_judge_text(const Filters *filters, Text text, Error *error);
