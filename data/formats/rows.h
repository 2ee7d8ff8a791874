/* Every format but plain text is a sequence of rows, each handed on as the text of one JSON object. A reader holds
 * little more than one row, however long its file is. */
#pragma once

#include "data/formats/text_stream.h"

typedef struct {
    Text text;           /* lasts until the next row is read; no bytes at the file's end */
    bool is_bad;         /* the text says what is wrong with this row, and the next can still be read */
    int64_t line, index; /* from 1, or 0 where the format has no lines or they say enough */
} FileRow;

typedef struct {
    const InputFile *file;
    TextStream *stream;     /* at its start */
    StringList columns;     /* the keys that mean something to the source */
    bool reads_all_columns; /* otherwise a reader may give null for the others */
} RowSource;

/* The reader of one format. A failure ends the file, so its message has the file's name and the line. */
typedef struct RowReader {
    bool (*open)(Pool *pool, RowSource source, void **state, Error *error);
    bool (*next)(void *state, FileRow *row, Error *error);
} RowReader;

extern const RowReader json_rows, csv_rows, parquet_rows, arrow_rows;

/* Opens any file, and refuses one whose content is another format's. */
MUST_CHECK bool row_source_open(Pool *pool, const InputFile *file, StringList columns, RowSource *source, Error *error);

/* Strips the spaces and tabs around a text, and the byte-order mark that joined files may bring to any row. */
Text row_text_trim(Text text);

/* Appends `text` as a JSON string. Bytes that are not UTF-8 stay, for the record encoder to report. */
void json_string_append(Buffer *json, Text text);
