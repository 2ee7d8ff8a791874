#include "launch/audit/run_reader/metrics_reader.h"

#include <errno.h>
#include <string.h>

#include "core/text.h"
#include "launch/audit/run_reader/config_diff.h"

#define MAX_STEP 1000000000000000 /* as in a manifest */

static void lines_close(void *untyped)
{
    MetricsReader *lines = untyped;
    json_decref(lines->line);
    fclose(lines->file);
}

bool metrics_reader_open(Pool *pool, const char *path, MetricsReader *lines, Error *error)
{
    *lines = (MetricsReader){.path = path, .text = POOL_NEW(pool, char, MAX_METRICS_LINE_BYTES + 1)};
    if (!file_check_regular(path, error))
        return false;
    lines->file = fopen(path, "rbe");
    if (!lines->file)
        return FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    pool_defer(pool, lines_close, lines);
    return true;
}

/* Up to a line feed, or as much as fits. */
static int64_t piece_read(MetricsReader *lines)
{
    int64_t size = 0;
    for (int byte = 0; byte != '\n' && size < MAX_METRICS_LINE_BYTES && (byte = getc_unlocked(lines->file)) != EOF;)
        lines->text[size++] = (char)byte;
    lines->text[size] = '\0';
    if (lines->hash)
        sha256_update(lines->hash, lines->text, size);
    return size;
}

bool metrics_reader_next(MetricsReader *lines)
{
    json_decref(lines->line);
    lines->line = NULL;
    for (int64_t size; (size = piece_read(lines));) {
        bool fits = size < MAX_METRICS_LINE_BYTES;
        while (size == MAX_METRICS_LINE_BYTES && lines->text[size - 1] != '\n')
            size = piece_read(lines);
        Text text = {lines->text, size};
        text = lines->line_number++ ? text : text_skip_bom(text);
        if (fits && text_has_only(text, WHITESPACE))
            continue;
        lines->is_truncated = !size || lines->text[size - 1] != '\n';
        json_t *line = fits ? json_loadb(text.bytes, (size_t)text.size, JSON_REJECT_DUPLICATES, NULL) : NULL;
        lines->step = count_at(line, "step");
        if (lines->step >= 1 && lines->step <= MAX_STEP)
            lines->line = line;
        else
            json_decref(line);
        return true;
    }
    return false;
}

json_t *metrics_reader_seek(MetricsReader *lines, int64_t step)
{
    while ((!lines->line || lines->step < step) && metrics_reader_next(lines))
        continue;
    return lines->line;
}

StringList metrics_differing_keys(Pool *pool, const json_t *a, const json_t *b, ValidationRule rule, bool complete)
{
    static const struct {
        const char *key;
        bool is_newer, of_validation;
    } keys[] = {
        {"batch_digest"},
        {"tokens"},
        {.key = "counted_tokens", .is_newer = true},
        {"total_tokens"},
        {"lr"},
        {"loss"},
        {"diverged"},
        {"grad_norm"},
        {"fingerprint"},
        {.key = "val_loss", .of_validation = true},
        {.key = "val_losses", .is_newer = true, .of_validation = true},
    };
    StringList names = {0};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *first = json_object_get(a, keys[i].key);
        const json_t *second = json_object_get(b, keys[i].key);
        bool may_be_absent = (keys[i].is_newer && !complete) || (keys[i].of_validation && rule != VALIDATION_REQUIRED);
        bool counts = !(keys[i].of_validation && rule == VALIDATION_IGNORED) && (!may_be_absent || (first && second));
        if (counts && !json_values_agree(first, second))
            POOL_APPEND(pool, names.items, names.count, keys[i].key);
    }
    return names;
}
