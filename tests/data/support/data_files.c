/* Reads data files for tests, through a whole source or through the record splitter alone. */
#include "tests/data/support/data_files.h"

#include <stdarg.h>
#include <stdio.h>

#include "data/files/selection.h"
#include "data/records/record_splitter.h"

void arrow_require(void)
{
#ifndef HAS_ARROW
    cr_skip_test("this build has no Apache Arrow");
#endif
}

void command_run(const char *format, ...)
{
    char command[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    cr_assert_eq(system(command), 0, "%s", command);
}

void expect_read_as(const char *settings, const char *expected)
{
    const char *read =
        corpus_text(&test_dataset_load((DatasetRequest){one_source("%s", settings)})->dataset.sources->train);
    cr_expect_str_eq(read, expected, "%s gave %s", settings, read);
}

void expect_read_error(const char *settings, const char *fragment)
{
    expect_refused(test_dataset_try_load((DatasetRequest){one_source("%s", settings)}), fragment);
}

json_t *records_of(const char *settings)
{
    Pool *pool = test_pool();
    Dataset dataset;
    InputFiles files;
    Buffer buffer = {0};
    ASSERT_OK(dataset_read(pool, yaml_of(one_source("%s", settings)), &dataset, test_error()));
    const DataSource *source = dataset.sources;
    ASSERT_OK(input_files_find(pool, source->path, &source->read_options, SPLIT_TRAINING, &files, test_error()));
    ASSERT_OK(record_splitter_fill(record_splitter_create(pool, files, &source->read_options, NULL), &buffer, GIB,
                                   test_error()));
    json_t *records = json_own(pool, json_array());
    for (const Record *record = record_buffer_first(&buffer); record; record = record_buffer_next(&buffer, record)) {
        Text text = record_payload(record);
        json_t *object = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, NULL);
        cr_assert_not_null(object, "%s: %.*s", settings, (int)text.size, text.bytes);
        json_array_append_new(records, object);
    }
    free(buffer.bytes);
    return records;
}

void expect_records(const char *settings, const char *expected_list)
{
    json_t *records = records_of(settings);
    cr_expect(json_equal(records, json_own(test_pool(), json_loads(expected_list, JSON_ALLOW_NUL, NULL))),
              "%s gave %s, not %s", settings, json_format(test_pool(), records, 0), expected_list);
}

void cell_append(Buffer *sheet, const char *cell, char delimiter, bool always)
{
    Text quote = text_of(always || strchr(cell, delimiter) || strpbrk(cell, "\"\n") ? "\"" : "");
    buffer_append(sheet, quote);
    for (; *cell; cell++)
        buffer_append(sheet, *cell == '"' ? text_of("\"\"") : (Text){(char *)cell, 1});
    buffer_append(sheet, quote);
}
