/* An event log in JSON Lines, for other programs to follow. Each line is appended in one write, so the ranks of a host
 * can share the file. A zeroed EventLog writes nothing. */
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

/* Opens the file for appending. It stays open as long as the pool. */
MUST_CHECK bool event_log_open(Pool *pool, Log *log, const char *path, int rank, EventLog *event_log, Error *error);

/* Writes one event, and steals the reference to `details`, an object. After a failed write it logs one notice and
 * writes no more. */
void event_log_write(EventLog *event_log, const char *event, json_t *details);
