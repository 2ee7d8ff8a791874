/* Helpers for tests of data files, in sources with the byte tokenizer. `settings` are a source's keys. */
#pragma once

#include "core/buffer.h"
#include "tests/data/support/datasets.h"

#define TABLES SOURCE_FOLDER "/tests/fixtures/tables/"

/* Skips the test in a build without the module. */
void arrow_require(void);

PRINTF_LIKE(1) void command_run(const char *format, ...);

/* Expects the text of the train split, with | for the end token. */
void expect_read_as(const char *settings, const char *expected);
void expect_read_error(const char *settings, const char *fragment);

/* Returns the records that the row readers hand on, parsed, in a list. */
json_t *records_of(const char *settings);
void expect_records(const char *settings, const char *expected_list);

/* Appends a CSV cell, in quotes if it needs them or `always`. */
void cell_append(Buffer *sheet, const char *cell, char delimiter, bool always);
