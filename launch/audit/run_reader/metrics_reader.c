/* Parses and compares the lines of metrics.jsonl. */
#include "launch/audit/run_reader/metrics_reader.h"

#include <errno.h>
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "launch/audit/run_reader/config_diff.h"

#define MAX_STEP 1000000000000000 /* as in a manifest */

static void metrics_reader_close(void *object)
{
    MetricsReader *metrics = object;
    json_decref(metrics->line);
    fclose(metrics->file);
}

bool metrics_reader_open(Pool *pool, const char *path, MetricsReader *metrics, Error *error)
{
    *metrics = (MetricsReader){.path = path, .text = POOL_NEW(pool, char, MAX_METRICS_LINE_BYTES + 1)};
    if (!file_check_regular(path, error))
        return false;
    metrics->file = fopen(path, "rbe");
    if (!metrics->file)
        return FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    pool_defer(pool, metrics_reader_close, metrics);
    return true;
}

/* Reads up to and including a line feed, or as much as fits, and returns the size. */
static int64_t chunk_read(MetricsReader *metrics)
{
    int64_t size = 0;
    while (size < MAX_METRICS_LINE_BYTES) {
        int byte = getc_unlocked(metrics->file);
        if (byte == EOF)
            break;
        metrics->text[size++] = (char)byte;
        if (byte == '\n')
            break;
    }
    metrics->text[size] = '\0';
    if (metrics->hash)
        sha256_update(metrics->hash, metrics->text, size);
    return size;
}

bool metrics_reader_next(MetricsReader *metrics)
{
    json_decref(metrics->line);
    metrics->line = NULL;
    for (int64_t size = chunk_read(metrics); size; size = chunk_read(metrics)) {
        bool fits = size < MAX_METRICS_LINE_BYTES;
        /* A line that is too long is read to its end, and counts as invalid. */
        while (size == MAX_METRICS_LINE_BYTES && metrics->text[size - 1] != '\n')
            size = chunk_read(metrics);
        Text text = {metrics->text, size};
        metrics->line_number++;
        if (metrics->line_number == 1)
            text = text_skip_bom(text);
        if (fits && text_has_only(text, WHITESPACE))
            continue;
        metrics->is_truncated = !size || metrics->text[size - 1] != '\n';
        json_t *line = fits ? json_loadb(text.bytes, (size_t)text.size, JSON_REJECT_DUPLICATES, NULL) : NULL;
        metrics->step = count_at(line, "step");
        if (metrics->step >= 1 && metrics->step <= MAX_STEP)
            metrics->line = line;
        else
            json_decref(line);
        return true;
    }
    return false;
}

json_t *metrics_reader_seek(MetricsReader *metrics, int64_t step)
{
    while ((!metrics->line || metrics->step < step) && metrics_reader_next(metrics))
        continue;
    return metrics->line;
}

typedef struct {
    const char *key;
    bool is_newer; /* the first release did not write it */
    bool is_validation;
} MetricsKey;

/* These are compared in this order, so that a cause comes before its effects. */
static const MetricsKey common_keys[] = {
    {"batch_digest"},
    {"batch_digest_version"},
    {"tokens"},
    {.key = "counted_tokens", .is_newer = true},
    {"total_tokens"},
    {"lr"},
    {"loss"},
    {"diverged"},
    {"grad_norm"},
    {"fingerprint"},
    {.key = "val_loss", .is_validation = true},
    {.key = "val_losses", .is_newer = true, .is_validation = true},
};

/* Whether a key is a result that only some steps have, such as an objective's. */
static bool key_is_further_result(const char *key)
{
    static const char *const not_results[] = {"step", "stage", "seconds", "mfu"};
    for (int i = 0; i < COUNT_OF(not_results); i++)
        if (strcmp(key, not_results[i]) == 0)
            return false;
    for (int i = 0; i < COUNT_OF(common_keys); i++)
        if (strcmp(key, common_keys[i].key) == 0)
            return false;
    return true;
}

static bool key_differs(MetricsKey key, const json_t *a, const json_t *b, ValidationRule rule, bool complete)
{
    const json_t *first = json_object_get(a, key.key);
    const json_t *second = json_object_get(b, key.key);
    bool may_be_absent = (key.is_newer && !complete) || (key.is_validation && rule != VALIDATION_REQUIRED);
    bool is_compared = !(key.is_validation && rule == VALIDATION_IGNORED) && (!may_be_absent || (first && second));
    return is_compared && !json_values_agree(first, second);
}

StringList metrics_differing_keys(Pool *pool, const json_t *a, const json_t *b, ValidationRule rule, bool complete)
{
    StringList names = {0};
    for (int i = 0; i < COUNT_OF(common_keys); i++)
        if (key_differs(common_keys[i], a, b, rule, complete))
            POOL_APPEND(pool, names.items, names.count, common_keys[i].key);

    json_t *all = json_object();
    json_object_update(all, (json_t *)a);
    json_object_update(all, (json_t *)b);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (all, name, value) {
        MetricsKey key = {.key = name, .is_validation = strncmp(name, "val_", strlen("val_")) == 0};
        if (key_is_further_result(name) && key_differs(key, a, b, rule, complete))
            POOL_APPEND(pool, names.items, names.count, pool_format(pool, "%s", name));
    }
    json_decref(all);
    return names;
}
