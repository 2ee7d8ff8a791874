#include "core/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/json.h"
#include "core/text.h"

static void journal_close(void *journal)
{
    close(((Journal *)journal)->descriptor);
}

bool journal_open(Pool *pool, Log *log, const char *path, int rank, Journal *journal, Error *error)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL_INPUT(error, "cannot write events to %s: %s", path, strerror(errno));
    *journal = (Journal){path, descriptor, rank, clock_seconds(), log};
    pool_defer(pool, journal_close, journal);
    return true;
}

void journal_note(Journal *journal, const char *event, json_t *details)
{
    Pool pool = {0};
    json_own(&pool, details);
    if (journal && journal->path) {
        double time = round(1e6 * (clock_seconds() - journal->began)) / 1e6;
        json_t *entry =
            json_own(&pool, json_pack("{s:s,s:f,s:i}", "event", event, "time", time, "rank", journal->rank));
        json_object_update(entry, details);
        const char *line = pool_format(&pool, "%s\n", text_defuse_json(&pool, text_of(json_format(&pool, entry, 0))));
        if (write(journal->descriptor, line, strlen(line)) != (ssize_t)strlen(line)) {
            log_notice(journal->log, "no more events are written to %s: %s", journal->path, strerror(errno));
            journal->path = NULL;
        }
    }
    pool_free(&pool);
}
