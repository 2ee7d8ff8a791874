/* The interpreter's limits, memory and output buffer. */
#include "data/jinja/jinja.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/memory/meter.h"
#include "core/number.h"
#include "data/jinja/runtime/provenance.h"

bool jinja_try(Jinja *jinja, void (*work)(Jinja *jinja, void *task), void *task)
{
    if (setjmp(jinja->failure)) {
        free(jinja->output.bytes);
        free(jinja->spans);
        return false;
    }
    output_text(jinja, ""); /* so that its bytes are never NULL */
    work(jinja, task);
    free(jinja->output.bytes);
    free(jinja->spans);
    return true;
}

void jinja_fail(Jinja *jinja, const char *format, ...)
{
    char message[sizeof jinja->error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(jinja->error, ERROR_INPUT, "%s:%d: %s", jinja->template_name, jinja->line ? jinja->line : 1, message);
    longjmp(jinja->failure, 1);
}

void jinja_count_steps(Jinja *jinja, int64_t steps)
{
    jinja->steps += steps;
    if (jinja->steps > jinja->max_steps)
        jinja_fail(jinja, "the template takes more than %s steps; shorten the conversation or the template's loops",
                   number_format_count(jinja->max_steps).text);
}

void jinja_enter(Jinja *jinja)
{
    meter_check_cancelled();
    jinja_count_steps(jinja, 2);
    jinja->depth++;
    if (jinja->depth > JINJA_MAX_DEPTH)
        jinja_fail(jinja, "calls or values nest more than %d deep; look for a macro that never stops calling itself",
                   JINJA_MAX_DEPTH);
}

void jinja_leave(Jinja *jinja)
{
    jinja->depth--;
}

void *jinja_alloc(Jinja *jinja, int64_t count, size_t size)
{
    enum { OVERHEAD = 64 }; /* what the pool and malloc add to each block */
    int64_t bytes = min_i64(count, JINJA_MAX_MEMORY) * (int64_t)size + OVERHEAD;
    jinja->memory += bytes;
    if (jinja->memory > JINJA_MAX_MEMORY)
        jinja_fail(jinja, "the template needs more than %s of memory; shorten the conversation",
                   number_format_size(JINJA_MAX_MEMORY).text);
    jinja_count_steps(jinja, bytes / BYTES_PER_STEP);
    return pool_alloc(jinja->pool, count, size);
}

JinjaMemoryMark jinja_mark(const Jinja *jinja)
{
    return (JinjaMemoryMark){*jinja->pool, jinja->memory, jinja->escapes};
}

void jinja_reclaim(Jinja *jinja, JinjaMemoryMark mark)
{
    if (jinja->escapes != mark.escapes)
        return;
    pool_rewind(jinja->pool, mark.pool);
    jinja->memory = mark.memory;
}

void output_bytes(Jinja *jinja, const char *bytes, int64_t size)
{
    Text *output = &jinja->output;
    jinja_count_steps(jinja, 3 + size / BYTES_PER_STEP);
    if (output->size + size > JINJA_MAX_OUTPUT)
        jinja_fail(jinja, "the template writes more than %s; shorten the conversation",
                   number_format_size(JINJA_MAX_OUTPUT).text);
    if (output->size + size >= jinja->output_capacity) {
        jinja->output_capacity = 2 * (output->size + size) + KIB;
        char *larger = realloc(output->bytes, (size_t)jinja->output_capacity);
        if (!larger)
            jinja_fail(jinja, "no memory is left for the template's output");
        output->bytes = larger;
    }
    memcpy(output->bytes + output->size, bytes, (size_t)size);
    output->size += size;
    spans_extend(jinja, jinja->output_origin, size);
}

void output_text(Jinja *jinja, const char *text)
{
    output_bytes(jinja, text, (int64_t)strlen(text));
}

void output_format(Jinja *jinja, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ASSERT(size >= 0 && size < COUNT_OF(text));
    jinja_count_steps(jinja, 16 + 2 * size);
    output_bytes(jinja, text, size);
}
