/* What a running program can ask of its session, and the printing of its results. */
#include "launch/common/program.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

bool session_has_option(const Session *session, const char *option)
{
    return string_list_contains(session->given_options, option);
}

World session_host_world(const Session *session)
{
    World world = *session->world;
    if (session->devices.threads)
        world.threads = (int)session->devices.threads;
    return world;
}

static Text text_vformat(Pool *pool, const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    char *bytes = NULL;
    int size = vasprintf(&bytes, format, copy);
    va_end(copy);
    ASSERT(size >= 0);
    pool_defer(pool, free, bytes);
    return (Text){bytes, size};
}

/* Replaces the line feeds that came with the arguments. To find them, it formats again without the format's own. */
static void argument_line_feeds_replace(Pool *pool, Text text, const char *format, va_list arguments)
{
    char *flat_format = pool_format(pool, "%s", format);
    for (char *c = flat_format; *c; c++)
        if (*c == '\n')
            *c = ' ';
    Text flat = text_vformat(pool, flat_format, arguments);
    for (int64_t i = 0; i < text.size; i++)
        if (flat.bytes[i] == '\n')
            text.bytes[i] = '?';
}

void session_print(const Session *session, const char *format, ...)
{
    if (session->world->rank != 0)
        return;
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    Text text = text_vformat(&pool, format, arguments);
    if (memchr(text.bytes, '\n', (size_t)text.size))
        argument_line_feeds_replace(&pool, text, format, arguments);
    va_end(arguments);
    fwrite(text.bytes, 1, (size_t)text_sanitize(text, "\n"), stdout);
    pool_free(&pool);
}

void session_print_lines(const Session *session, Text lines)
{
    Pool pool = {0};
    Text copy = text_copy(&pool, lines);
    if (session->world->rank == 0)
        fwrite(copy.bytes, 1, (size_t)text_sanitize(copy, "\n\t"), stdout);
    pool_free(&pool);
}

void session_print_generated(const Session *session, Text text)
{
    if (session->prints_to_terminal)
        session_print_lines(session, text);
    else if (session->world->rank == 0)
        fwrite(text.bytes, 1, (size_t)text.size, stdout);
    fflush(stdout);
}

void session_print_json_as(const Session *session, const json_t *result, size_t flags)
{
    Pool pool = {0};
    if (session->world->rank == 0)
        puts(text_sanitize_json(&pool, text_of(json_format(&pool, result, flags))));
    pool_free(&pool);
}

void session_print_json(const Session *session, json_t *result)
{
    session_print_json_as(session, result, 0);
    json_decref(result);
}
