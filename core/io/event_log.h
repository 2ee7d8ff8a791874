/* A file of events, one JSON object a line, for other programs to follow. It is only ever appended to, each line in one
 * write, so the ranks of a host can share it. A zeroed Journal keeps nothing. */
#pragma once

#include <jansson.h>

#include "core/error.h"
#include "core/log.h"
#include "core/memory/pool.h"

typedef struct {
    const char *path;
    int descriptor;
    int rank;
    double start_time;
    Log *log;
} EventLog;

/* It stays open as long as the pool. */
MUST_CHECK bool event_log_open(Pool *pool, Log *log, const char *path, int rank, EventLog *event_log, Error *error);

/* Takes the reference to `details`, an object. After a failed write there is one notice, and no more events. */
void event_log_write(EventLog *event_log, const char *event, json_t *details);
