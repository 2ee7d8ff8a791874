/* Reads a run's metrics a line at a time, so that their length costs no memory. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/file.h"
#include "core/sha256.h"

enum { LINE_MOST_BYTES = 1 * MIB };

typedef struct {
    const char *path;
    FILE *file;
    char *text;
    Sha256 *hash; /* if set, it is given every byte that is read */

    /* Of the present line. */
    int64_t number;
    json_t *line; /* NULL unless it is an object with a step */
    int64_t step;
    bool is_cut; /* the file ends within it */
} Lines;

MUST_CHECK bool lines_open(Pool *pool, const char *path, Lines *lines, Error *error);

/* Moves to the next line that is not blank. False at the end. */
bool lines_next(Lines *lines);

/* Moves on to the first sound line whose step is at least `step`, which may be the present one. NULL at the end. */
json_t *lines_reach(Lines *lines, int64_t step);

typedef enum {
    VALIDATION_IGNORED,
    VALIDATION_WHERE_BOTH, /* have it */
    VALIDATION_REQUIRED,
} ValidationRule;

/* The keys of what a step computed, on which two lines disagree. The first release wrote no `counted_tokens` and no
 * `val_losses`, so those count only if both have them, unless the lines must be `complete`. */
Names lines_disagreement(Pool *pool, const json_t *a, const json_t *b, ValidationRule rule, bool complete);
