/* Appends events to a JSON Lines file. */
#include "core/io/event_log.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/text.h"

bool event_log_open(Pool *pool, Log *log, const char *path, int rank, EventLog *event_log, Error *error)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL_INPUT(error, "cannot write events to %s: %s", path, strerror(errno));
    *event_log =
        (EventLog){.path = path, .descriptor = descriptor, .rank = rank, .start_time = clock_seconds(), .log = log};
    descriptor_own(pool, descriptor);
    return true;
}

void event_log_write(EventLog *event_log, const char *event, json_t *details)
{
    Pool pool = {0};
    json_own(&pool, details);
    if (event_log && event_log->path) {
        double time = round(1e6 * (clock_seconds() - event_log->start_time)) / 1e6;
        json_t *entry =
            json_own(&pool, json_pack("{s:s,s:f,s:i}", "event", event, "time", time, "rank", event_log->rank));
        json_object_update(entry, details);
        const char *line = pool_format(&pool, "%s\n", text_sanitize_json(&pool, text_of(json_format(&pool, entry, 0))));
        if (write(event_log->descriptor, line, strlen(line)) != (ssize_t)strlen(line)) {
            log_notice(event_log->log, "no more events are written to %s: %s", event_log->path, strerror(errno));
            event_log->path = NULL;
        }
    }
    pool_free(&pool);
}
