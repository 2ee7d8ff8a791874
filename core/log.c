/* Prints notices and the progress line. */
#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "core/text.h"

#define ERASE_LINE "\r\033[K"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

enum { MAX_LINE_BYTES = 4096 };

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Messages quote users' text, so escape sequences must not reach the terminal. */
static void line_format(char line[MAX_LINE_BYTES], const char *format, va_list arguments)
{
    vsnprintf(line, MAX_LINE_BYTES, format, arguments);
    line[text_sanitize(text_of(line), "")] = '\0';
}

void log_notice(Log *log, const char *format, ...)
{
    if (!log->enabled)
        return;
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    line_format(line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s%s: %s\n", log->line_open ? ERASE_LINE : "", log->program, line);
    log->line_open = false;
}

void log_progress(Log *log, bool keep, const char *format, ...)
{
    double now = clock_seconds();
    double interval = log->terminal ? 0.1 : 5.0;
    if (!log->enabled || (!keep && now - log->progress_time < interval))
        return;
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    line_format(line, format, arguments);
    va_end(arguments);

    bool redrawn = log->terminal && !keep;
    fprintf(stderr, redrawn ? "%s" WRAP_OFF "%s" WRAP_ON : "%s%s\n", log->line_open ? ERASE_LINE : "", line);
    log->line_open = redrawn;
    log->progress_time = now;
}
