/* How far a verdict reaches: what it proved, and what it did not check. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    Pool *pool;
    Names proved, not_checked;
} Scope;

PRINTF_LIKE(2) void scope_prove(Scope *scope, const char *format, ...);
PRINTF_LIKE(2) void scope_leave(Scope *scope, const char *format, ...);

void scope_print(const Session *session, const Scope *scope);

/* Adds `proved` and `not_checked` to a result, and returns that. */
json_t *scope_write(const Scope *scope, json_t *result);

/* Rising. */
typedef struct {
    int64_t *items;
    int count;
} StepList;

/* "the checkpoint of step 4", "the checkpoints of steps 4, 6 and 8", or "20 checkpoints from step 4 to step 80". */
const char *checkpoints_text(Pool *pool, StepList steps);
