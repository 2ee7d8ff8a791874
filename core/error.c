/* Builds error messages, and reports a failed assertion. */
#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void assertion_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "minx: internal error at %s:%d: %s does not hold; please report it\n", file, line, condition);
    abort();
}

void error_set(Error *error, ErrorKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->kind = kind;
    error->is_corrupt = false;
}

void error_prefix(Error *error, const char *format, ...)
{
    Error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error_append(error, inner.message);
}

void error_append(Error *error, const char *text)
{
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, "%s", text);
}
