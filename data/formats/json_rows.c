/* The row reader for JSON Lines, lists of objects, and indented objects one after another. It only finds where each
 * record ends; the record encoder's threads parse them. */
#include "core/number.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/records/record.h"

#define REPAIR "fetch or export it again"

typedef struct {
    RowSource source;
    Pool *pool;
    bool by_lines; /* so a broken record ends with its line, and spoils no other */
    bool in_list;
    int64_t line, count;
    int64_t row_bytes; /* the bytes of the last row, which the stream still holds */
} JsonFile;

static bool line_next(JsonFile *json, FileRow *row, Error *error)
{
    TextStream *stream = json->source.stream;
    *row = (FileRow){.line = json->line++};
    for (bool more = true; more;) {
        if (!text_stream_line(stream, 0, RECORD_MAX_BYTES, &json->row_bytes, error))
            return false;
        more = json->row_bytes > RECORD_MAX_BYTES && text_stream_buffered(stream).bytes[json->row_bytes - 1] != '\n';
        row->is_bad |= more;
        text_stream_consume(stream, more ? json->row_bytes : 0);
    }
    Text line = text_slice(text_stream_buffered(stream), 0, json->row_bytes);
    if (row->is_bad)
        row->text = text_of(pool_format(json->pool, "this line is longer than the limit of %s; split it",
                                        number_format_size(RECORD_MAX_BYTES).text));
    else if (line.size)
        row->text = text_slice(line, 0, line.size - (line.bytes[line.size - 1] == '\n'));
    return true;
}

/* Passes over what lies between records: white space, commas, and the brackets of the list. */
static bool gap_skip(JsonFile *json, Error *error)
{
    TextStream *stream = json->source.stream;
    for (;; text_stream_consume(stream, 1)) {
        if (!text_stream_fill(stream, 1, error))
            return false;
        Text buffered = text_stream_buffered(stream);
        if (!buffered.size)
            return !json->in_list ||
                   FAIL_INPUT(error, "%s:%lld: the file ends before its list does, so it is cut short; " REPAIR,
                              json->source.file->name, (long long)json->line);
        char byte = buffered.bytes[0];
        if (byte == (json->in_list ? ']' : '['))
            json->in_list = !json->in_list;
        else if (!byte || !strchr(" \t\n,", byte))
            return true;
        json->line += byte == '\n';
    }
}

/* The search for the end of one JSON value, which goes on as more of the file is read. */
typedef struct {
    int64_t size, depth, lines;
    bool in_string, escaped, ended;
    bool is_broken; /* nothing after it can be trusted */
} ValueScan;

static void scan_continue(ValueScan *scan, Text text)
{
    for (; scan->size < text.size && !scan->ended; scan->size++) {
        char byte = text.bytes[scan->size];
        if (scan->in_string) {
            scan->in_string = scan->escaped || byte != '"';
            scan->escaped = !scan->escaped && byte == '\\';
            scan->is_broken = byte == '\n';
            scan->ended = scan->is_broken;
        } else if (!scan->depth && (byte == ',' || byte == '\n' || byte == ']' || byte == '}')) {
            /* A value that is no object or list ends here. */
            scan->ended = true;
            scan->is_broken = !scan->size;
            return;
        } else {
            scan->in_string = byte == '"';
            scan->lines += byte == '\n';
            if (byte == '{' || byte == '[') {
                scan->depth++;
            } else if (byte == '}' || byte == ']') {
                scan->depth--;
                scan->ended = scan->depth == 0;
            }
        }
    }
}

static bool value_next(JsonFile *json, FileRow *row, Error *error)
{
    TextStream *stream = json->source.stream;
    const char *name = json->source.file->name;
    if (!gap_skip(json, error))
        return false;
    *row = (FileRow){.line = json->line, .index = ++json->count};
    ValueScan scan = {0};
    while (!scan.ended && scan.size <= RECORD_MAX_BYTES && scan.size < text_stream_buffered(stream).size) {
        scan_continue(&scan, text_stream_buffered(stream));
        if (!text_stream_fill(stream, scan.size + 1, error))
            return false;
    }
    json->row_bytes = scan.size;
    json->line += scan.lines;
    if (scan.is_broken)
        return FAIL_INPUT(error, "%s:%lld: %s; correct it, or " REPAIR, name, (long long)json->line,
                          scan.size ? "a string does not end on its line" : "this bracket closes nothing");
    if (scan.size > RECORD_MAX_BYTES)
        return FAIL_INPUT(error,
                          "%s:%lld: row %lld does not end within the limit of %s; close its brackets or split it", name,
                          (long long)row->line, (long long)row->index, number_format_size(RECORD_MAX_BYTES).text);
    if (scan.depth || scan.in_string)
        return FAIL_INPUT(error,
                          "%s:%lld: the file ends inside row %lld, so it is cut short or lacks a bracket; " REPAIR,
                          name, (long long)row->line, (long long)row->index);
    row->text = scan.size ? text_slice(text_stream_buffered(stream), 0, scan.size) : (Text){0};
    return true;
}

/* A file that is one object may wrap its records, as in {"data": [...]}, or hold a table by columns. Both are errors.
 */
static bool sole_object_check(const JsonFile *json, json_t *object, Error *error)
{
    const char *name = json->source.file->name;
    bool is_record = json_record_has_any(object, json->source.columns);
    bool by_columns = is_record;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        by_columns &= json_object_get(value, "0") != NULL;
        if (!is_record && json_is_object(json_array_get(value, 0)))
            return FAIL_INPUT(error,
                              "%s is one JSON object, not a list of records; if they lie under '%.100s', take them "
                              "out with jq -c '.[\"%.100s\"][]', and otherwise set the source's columns",
                              name, key, key);
    }
    return !by_columns ||
           FAIL_INPUT(error,
                      "%s holds a table by columns, as pandas writes one; write it with to_json(orient='records')",
                      name);
}

/* A row that does not parse is left for the record encoder to report. */
static bool sole_row_check(const JsonFile *json, Text text, Error *error)
{
    Pool pool = {0};
    json_t *object = NULL;
    bool ok = !json_record_parse(&pool, text, &object, &(Error){0}) || sole_object_check(json, object, error);
    pool_free(&pool);
    return ok;
}

static bool json_next(void *state, FileRow *row, Error *error)
{
    JsonFile *json = state;
    TextStream *stream = json->source.stream;
    do {
        text_stream_consume(stream, json->row_bytes);
        bool ok = json->by_lines ? line_next(json, row, error) : value_next(json, row, error);
        if (!ok)
            return false;
    } while (row->text.bytes && !row->text.size);
    bool is_first = json->by_lines ? row->line == 1 : row->index == 1 && !json->in_list;
    if (!is_first || row->is_bad || !row->text.size || json->source.file->format != FORMAT_JSON)
        return true;
    /* Reading more may move the row. */
    if (!text_stream_fill(stream, json->row_bytes + 2, error))
        return false;
    row->text.bytes = text_stream_buffered(stream).bytes;
    return text_stream_buffered(stream).size > json->row_bytes + 1 || sole_row_check(json, row->text, error);
}

/* Whether a file that begins with the string `start` has a record on each line. The content decides, since either
 * layout comes under either name. */
static bool layout_is_lines(const char *start)
{
    const char *first = start + strspn(start, " \t\n");
    const char *end = first + strcspn(first, "\n");
    const char *second = end + strspn(end, " \t\n");
    while (end > first && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    if (first[0] == '[')
        return end[-1] == ']' && second[0] == '{';
    if (first[0] != '{' || end[-1] == '}' || second[0] == '{')
        return true;
    return !second[0]; /* the line is all that the start shows */
}

static bool json_open(Pool *pool, RowSource source, void **state, Error *error)
{
    JsonFile *json = POOL_NEW(pool, JsonFile, 1);
    *state = json;
    const char *start = text_copy(pool, text_stream_buffered(source.stream)).bytes;
    *json = (JsonFile){.source = source, .pool = pool, .by_lines = layout_is_lines(start), .line = 1};
    return true;
}

const RowReader json_rows = {json_open, json_next};
