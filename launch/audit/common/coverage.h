/* How far a verdict reaches: what it proved, and what it did not check. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    Pool *pool;
    StringList proved, not_checked;
} Coverage;

PRINTF_LIKE(2) void coverage_add_proved(Coverage *scope, const char *format, ...);
PRINTF_LIKE(2) void coverage_add_unchecked(Coverage *scope, const char *format, ...);

void coverage_print(const Session *session, const Coverage *scope);

/* Adds `proved` and `not_checked` to a result, and returns that. */
json_t *coverage_add_to_json(const Coverage *scope, json_t *result);

/* Rising. */
typedef struct {
    int64_t *items;
    int count;
} StepList;

/* "the checkpoint of step 4", "the checkpoints of steps 4, 6 and 8", or "20 checkpoints from step 4 to step 80". */
const char *checkpoints_text(Pool *pool, StepList steps);
