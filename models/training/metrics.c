#include "models/training/metrics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/json.h"

/* Where the last whole line for a step up to `step` ends. */
static off_t lines_kept(FILE *file, int64_t step)
{
    off_t kept = 0;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0 && line[length - 1] == '\n';) {
        json_t *record = json_loads(line, 0, NULL);
        json_int_t recorded = json_integer_value(json_object_get(record, "step"));
        json_decref(record);
        if (recorded > step)
            break;
        if (recorded > 0)
            kept = ftello(file);
    }
    free(line);
    return kept;
}

static void file_close(void *file)
{
    fclose(file);
}

bool metrics_open(Pool *pool, Log *log, const char *run, int64_t step, bool resumes, Metrics *metrics, Error *error)
{
    metrics->path = path_join(pool, run, "metrics.jsonl");
    if (!resumes && path_size(metrics->path) > 0) {
        const char *aside = NULL;
        if (!file_set_aside(pool, metrics->path, &aside, error))
            return false;
        log_notice(log, "%s has no checkpoint to resume from; its earlier metrics are now in %s", run, aside);
    }
    metrics->file = fopen(metrics->path, "a+e");
    if (metrics->file)
        pool_defer(pool, file_close, metrics->file);
    return (metrics->file && ftruncate(fileno(metrics->file), lines_kept(metrics->file, step)) == 0 &&
            fseeko(metrics->file, 0, SEEK_END) == 0) ||
           FAIL_RUN(error, "cannot write %s: %s", metrics->path, strerror(errno));
}

bool metrics_append(const Metrics *metrics, const StepRecord *record, Error *error)
{
    const StepResult *result = &record->result;
    Pool pool = {0};
    json_t *line = json_own(&pool, json_object());
    json_object_set_new(line, "step", json_integer(record->step));
    json_object_set_new(line, "stage", json_text(record->stage));
    json_object_set_new(line, "loss", json_measured(result->loss));
    json_object_set_new(line, "grad_norm", json_measured(result->gradient_norm));
    json_object_set_new(line, "lr", json_measured(record->rate));
    json_object_set_new(line, "tokens", json_integer(record->tokens));
    json_object_set_new(line, "total_tokens", json_integer(record->total_tokens));
    json_object_set_new(line, "seconds", json_real(record->seconds));
    json_object_set_new(line, "batch_digest", json_string(record->batch_digest.hex));
    json_object_set_new(line, "fingerprint", json_string(fingerprint_text(result->fingerprint).text));
    if (record->evaluated)
        json_object_set_new(line, "val_loss", json_measured(record->validation_loss));
    if (result->diverged)
        json_object_set_new(line, "diverged", json_string(result->diverged));
    bool ok = fprintf(metrics->file, "%s\n", json_format(&pool, line, 0)) > 0 && fflush(metrics->file) == 0;
    if (!ok)
        error_set(error, ERROR_FAILED, "cannot write %s: %s", metrics->path, strerror(errno));
    pool_free(&pool);
    return ok;
}
