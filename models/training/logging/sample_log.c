/* Finds a step's lines by their first bytes alone, since parsing a long log would slow every resume. */
#include "models/training/logging/sample_log.h"

#include <errno.h>
#include <sys/stat.h>

#include "core/config/json.h"

/* A longer line loses its beginning, and so counts as damaged. */
#define MAX_LINE_BYTES GIB

const char *const sample_digest_keys[SAMPLE_SPLITS] = {"samples_sha256", "val_samples_sha256"};

Digest sample_lines_digest(Text lines)
{
    return lines.size ? sha256_of(lines.bytes, lines.size) : (Digest){0};
}

static void reader_close(void *untyped)
{
    SampleLogReader *reader = untyped;
    fclose(reader->file);
    free(reader->next.bytes);
    for (int split = 0; split < SAMPLE_SPLITS; split++)
        free(reader->lines[split].bytes);
}

SampleLogReader *sample_log_reader_open(Pool *pool, const char *path)
{
    SampleLogReader *reader = POOL_NEW(pool, SampleLogReader, 1);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        reader->file = fopen(path, "rbe");
    if (reader->file)
        pool_defer(pool, reader_close, reader);
    return reader;
}

/* Makes `next` a whole line, if there is one. A run that is still going may yet complete one that is cut short. */
static bool line_read_ahead(SampleLogReader *reader)
{
    Buffer *next = &reader->next;
    clearerr(reader->file);
    while (!next->size || next->bytes[next->size - 1] != '\n') {
        int byte = getc_unlocked(reader->file);
        if (byte == EOF)
            return false;
        if (next->size == MAX_LINE_BYTES)
            next->size = 0;
        BUFFER_PUSH(next, char, (char)byte);
    }
    return true;
}

void sample_log_reader_read(SampleLogReader *reader, int64_t step)
{
    for (int split = 0; split < SAMPLE_SPLITS; split++)
        reader->lines[split].size = 0;
    reader->passed_over = 0;
    while (reader->file && line_read_ahead(reader)) {
        SampleLineKey key = sample_line_key(buffer_text(&reader->next));
        if (key.step > step)
            return;
        if (key.step && key.step == step)
            buffer_append(&reader->lines[key.split], buffer_text(&reader->next));
        else
            reader->passed_over++;
        if (key.step)
            reader->end = ftello(reader->file);
        reader->next.size = 0;
    }
}

const char *sample_log_reader_mismatch(const SampleLogReader *reader, const json_t *metrics_line)
{
    for (int split = 0; split < SAMPLE_SPLITS; split++) {
        Digest digest = sample_lines_digest(buffer_text(&reader->lines[split]));
        if (!text_equal(text_of(digest.hex),
                        json_string_text(json_object_get(metrics_line, sample_digest_keys[split]))))
            return sample_digest_keys[split];
    }
    return NULL;
}

bool sample_log_open(Pool *pool, const char *path, int64_t step, Permissions permissions, GuardedFile *file,
                     Error *error)
{
    if (!path_exists(path) && !permissions_create_file(permissions, path))
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    permissions_restrict(permissions, path);
    Pool scratch = {0};
    SampleLogReader *reader = sample_log_reader_open(&scratch, path);
    sample_log_reader_read(reader, step);
    int64_t end = reader->end;
    bool was_read = reader->file && !ferror(reader->file);
    pool_free(&scratch);
    return was_read ? guarded_file_open(pool, path, end, permissions, file, error)
                    : FAIL_RUN(error, "cannot read %s", path);
}
