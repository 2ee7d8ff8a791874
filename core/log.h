/* Logging: notices and the progress line, on standard error. Every rank may call these, and only one rank's log is
 * enabled. */
#pragma once

#include "core/base.h"

typedef struct {
    const char *program;
    bool enabled;
    bool terminal;        /* progress redraws one line; otherwise it prints a plain line now and then */
    bool line_open;       /* a progress line is on the screen, with no line feed yet */
    double progress_time; /* when progress was last printed */
} Log;

PRINTF_LIKE(2) void log_notice(Log *log, const char *format, ...);

/* Prints the progress line. An update that comes too soon after the last is dropped, unless `keep` asks for a line that
 * stays on the screen. */
PRINTF_LIKE(3) void log_progress(Log *log, bool keep, const char *format, ...);

/* Reads the monotonic clock. */
double clock_seconds(void);
