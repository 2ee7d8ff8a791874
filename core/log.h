/* Messages and the progress line, on standard error. Every rank may call these; only one rank's log is enabled. */
#pragma once

#include "core/base.h"

typedef struct {
    const char *program;
    bool enabled;
    bool terminal; /* progress redraws one line; otherwise it prints a plain line now and then */
    bool line_open;
    double progress_time;
} Log;

PRINTF_LIKE(2) void log_notice(Log *log, const char *format, ...);

/* Updates that come too soon after the last are dropped, unless `keep` asks for one that stays on the screen. */
PRINTF_LIKE(3) void log_progress(Log *log, bool keep, const char *format, ...);

/* Monotonic. */
double clock_seconds(void);
