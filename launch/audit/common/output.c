/* Prints lines and builds JSON for the results of minx-audit. */
#include "launch/audit/common/output.h"

#include <math.h>
#include <stdarg.h>

#include "core/config/json.h"

enum { MAX_LINE_BYTES = 8192 };

void line_print(const Session *session, const char *format, ...)
{
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    session_print(session, "%s\n", line);
}

void notes_print(const Session *session, StringList notes)
{
    for (int i = 0; i < notes.count; i++)
        line_print(session, "Note: %s", notes.items[i]);
}

json_t *names_json(StringList names)
{
    json_t *list = json_array();
    for (int i = 0; i < names.count; i++)
        json_array_append_new(list, json_string_lossy(names.items[i]));
    return list;
}

json_t *step_json(int64_t step)
{
    return step ? json_integer(step) : NULL;
}

const char *steps_text(Pool *pool, int64_t first, int64_t last)
{
    return first == last ? pool_format(pool, "step %lld", (long long)first)
                         : pool_format(pool, "steps %lld to %lld", (long long)first, (long long)last);
}

bool run_on_rank_zero(const Session *session, const void *settings,
                      bool (*work)(const Session *session, const void *settings, Error *error), Error *error)
{
    World world = *session->world;
    world_set_timeout(&world, session->log->program, INFINITY);
    return world_all_ok(&world, world.rank != 0 || work(session, settings, error), error);
}
