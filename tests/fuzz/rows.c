/* Fuzzes the row readers: it reads any bytes as JSON, CSV and TSV, and parses each row. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/records/read_options.h"

static void file_walk(const InputFile *file)
{
    Pool pool = {0};
    Error error = {0};
    const RowReader *reader = file_formats[file->format].reader;
    RowSource source;
    void *state = NULL;
    FileRow row = {0};
    bool ok = row_source_open(&pool, file, read_options_columns(&pool, &(ReadOptions){0}), &source, &error) &&
              reader->open(&pool, source, &state, &error);
    for (int64_t line = 0; ok; line = row.line) {
        ok = reader->next(state, &row, &error);
        if (!ok || !row.text.bytes)
            break;
        ASSERT(row.text.size > 0 && row.line >= max_i64(line, 1));
        json_t *object = NULL;
        Error row_error = {0};
        /* A CSV or TSV row can fail to parse only through the encoding of its cells. */
        if (!row.is_bad && !json_record_parse(&pool, row.text, &object, &row_error))
            ASSERT(reader == &json_rows || strstr(row_error.message, "decode") || strstr(row_error.message, "NUL"));
    }
    ASSERT(ok || (error.kind == ERROR_INPUT && strncmp(error.message, file->name, strlen(file->name)) == 0));
    pool_free(&pool);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int descriptor = memfd_create("fuzz", 0);
    ASSERT(descriptor >= 0 && write(descriptor, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    for (FileFormat format = FORMAT_JSON; format <= FORMAT_TSV; format++)
        file_walk(&(InputFile){"fuzz", path, format});
    close(descriptor);
    return 0;
}
