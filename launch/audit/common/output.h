/* Output helpers that the commands of minx-audit share. */
#pragma once

#include "launch/common/program.h"

/* Prints one line of a result. */
PRINTF_LIKE(2) void line_print(const Session *session, const char *format, ...);

void notes_print(const Session *session, StringList notes);

/* Each returns a new reference. step_json returns NULL for step 0, which stands for no step. */
json_t *names_json(StringList names);
json_t *step_json(int64_t step);

/* Returns "step 3" or "steps 3 to 7". */
const char *steps_text(Pool *pool, int64_t first, int64_t last);

/* Runs work that only reads files. Under mpirun rank 0 does it, and the others wait with no timeout. */
MUST_CHECK bool run_on_rank_zero(const Session *session, const void *settings,
                                 bool (*work)(const Session *session, const void *settings, Error *error),
                                 Error *error);
