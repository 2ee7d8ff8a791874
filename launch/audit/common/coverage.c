/* Collects and prints the two lists of a verdict. */
#include "launch/audit/common/coverage.h"

#include <stdarg.h>

#include "launch/audit/common/output.h"

enum { MAX_CLAIM_BYTES = 4096, MAX_NAMED_STEPS = 6 };

static void claim_add(Pool *pool, StringList *claims, const char *format, va_list arguments)
{
    char text[MAX_CLAIM_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    const char *claim = pool_format(pool, "%s", text);
    POOL_APPEND(pool, claims->items, claims->count, claim);
}

void coverage_add_proved(Coverage *coverage, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    claim_add(coverage->pool, &coverage->proved, format, arguments);
    va_end(arguments);
}

void coverage_add_unchecked(Coverage *coverage, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    claim_add(coverage->pool, &coverage->not_checked, format, arguments);
    va_end(arguments);
}

static void claims_print(const Session *session, const char *heading, StringList claims)
{
    line_print(session, "%s:%s", heading, claims.count ? "" : " nothing");
    for (int i = 0; i < claims.count; i++)
        line_print(session, "  - %s", claims.items[i]);
}

void coverage_print(const Session *session, const Coverage *coverage)
{
    claims_print(session, "Proved", coverage->proved);
    claims_print(session, "Not checked", coverage->not_checked);
}

json_t *coverage_add_to_json(const Coverage *coverage, json_t *result)
{
    json_object_set_new(result, "proved", names_json(coverage->proved));
    json_object_set_new(result, "not_checked", names_json(coverage->not_checked));
    return result;
}

const char *checkpoints_text(Pool *pool, StepNumbers steps)
{
    long long first = steps.items[0];
    long long last = steps.items[steps.count - 1];
    if (steps.count == 1)
        return pool_format(pool, "the checkpoint of step %lld", first);
    if (steps.count > MAX_NAMED_STEPS)
        return pool_format(pool, "%d checkpoints from step %lld to step %lld", steps.count, first, last);
    const char *text = pool_format(pool, "the checkpoints of steps %lld", first);
    for (int i = 1; i < steps.count - 1; i++)
        text = pool_format(pool, "%s, %lld", text, (long long)steps.items[i]);
    return pool_format(pool, "%s and %lld", text, last);
}
