/* The coverage of a verdict: every audit ends with a list of what it proved, and one of what it did not check. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    Pool *pool;
    StringList proved, not_checked;
} Coverage;

PRINTF_LIKE(2) void coverage_add_proved(Coverage *coverage, const char *format, ...);
PRINTF_LIKE(2) void coverage_add_unchecked(Coverage *coverage, const char *format, ...);

void coverage_print(const Session *session, const Coverage *coverage);

/* Adds the keys `proved` and `not_checked` to `result`, and returns it. */
json_t *coverage_add_to_json(const Coverage *coverage, json_t *result);

/* Steps in ascending order. */
typedef struct {
    int64_t *items;
    int count;
} StepNumbers;

/* Returns "the checkpoint of step 4", "the checkpoints of steps 4, 6 and 8", or "20 checkpoints from step 4 to step
 * 80". */
const char *checkpoints_text(Pool *pool, StepNumbers steps);
