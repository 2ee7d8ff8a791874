/* Reads a run's metrics.jsonl one line at a time, so that its length costs no memory. */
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

    /* The rest describes the current line. */
    int64_t line_number;
    json_t *line; /* NULL unless it is a JSON object with a valid step */
    int64_t step;
    bool is_truncated; /* the file ends within the line */
} MetricsReader;

MUST_CHECK bool metrics_reader_open(Pool *pool, const char *path, MetricsReader *metrics, Error *error);

/* Moves to the next line that is not blank. Returns false at the end of the file. */
bool metrics_reader_next(MetricsReader *metrics);

/* Moves on to the first valid line whose step is at least `step`, which may be the current one. Returns that line, or
 * NULL at the end of the file. */
json_t *metrics_reader_seek(MetricsReader *metrics, int64_t step);

/* Whether validation losses count when two lines are compared. */
typedef enum {
    VALIDATION_IGNORED,
    VALIDATION_IF_IN_BOTH,
    VALIDATION_REQUIRED,
} ValidationRule;

/* Returns the keys, among a step's deterministic results, in which two lines differ. The first release wrote no
 * `counted_tokens` and no `val_losses`, so those count only if both lines have them, unless both must be `complete`. */
StringList metrics_differing_keys(Pool *pool, const json_t *a, const json_t *b, ValidationRule rule, bool complete);
