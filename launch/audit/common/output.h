/* What the commands that read other people's folders do alike. */
#pragma once

#include "launch/common/program.h"

/* A line of a result. */
PRINTF_LIKE(2) void line_print(const Session *session, const char *format, ...);

void notes_print(const Session *session, StringList notes);

/* New references. Step 0 gives NULL. */
json_t *names_json(StringList names);
json_t *step_json(int64_t step);

/* "step 3" or "steps 3 to 7". */
const char *steps_text(Pool *pool, int64_t first, int64_t last);

/* For work that only reads files: under a launcher rank 0 does it, and the others wait for as long as it takes. */
MUST_CHECK bool run_on_rank_zero(const Session *session, const void *settings,
                                 bool (*work)(const Session *session, const void *settings, Error *error),
                                 Error *error);
