/* Reads a run's metrics a line at a time, so that their length costs no memory. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/io/file.h"
#include "core/sha256.h"

enum { MAX_METRICS_LINE_BYTES = 1 * MIB };

typedef struct {
    const char *path;
    FILE *file;
    char *text;
    Sha256 *hash; /* if set, it is given every byte that is read */

    /* Of the present line. */
    int64_t line_number;
    json_t *line; /* NULL unless it is an object with a step */
    int64_t step;
    bool is_truncated; /* the file ends within it */
} MetricsReader;

MUST_CHECK bool metrics_reader_open(Pool *pool, const char *path, MetricsReader *lines, Error *error);

/* Moves to the next line that is not blank. False at the end. */
bool metrics_reader_next(MetricsReader *lines);

/* Moves on to the first sound line whose step is at least `step`, which may be the present one. NULL at the end. */
json_t *metrics_reader_seek(MetricsReader *lines, int64_t step);

typedef enum {
    VALIDATION_IGNORED,
    VALIDATION_IF_IN_BOTH, /* have it */
    VALIDATION_REQUIRED,
} ValidationRule;

/* The keys of what a step computed, on which two lines disagree. The first release wrote no `counted_tokens` and no
 * `val_losses`, so those count only if both have them, unless the lines must be `complete`. */
StringList metrics_differing_keys(Pool *pool, const json_t *a, const json_t *b, ValidationRule rule, bool complete);
