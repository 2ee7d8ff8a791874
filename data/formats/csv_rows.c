/* CSV and TSV as spreadsheets, programs and people write them. libcsv splits the cells. The header, which is the row
 * that names the source's columns, shows the delimiter. Every cell becomes a string. */
#include <csv.h>
#include <strings.h>

#include "core/number.h"
#include "core/text.h"
#include "data/formats/rows.h"
#include "data/records/record.h"

enum {
    MAX_TITLE_ROWS = 20, /* above the header, besides empty ones */
    HEADER_REACH = 1 * MIB,
    MAX_NAMES_SHOWN = 12,
    NO_CHARACTER = '\r', /* a text stream has none */
};

typedef struct {
    char delimiter;
    bool is_padded;  /* typed with a space after each delimiter, so that spaces around a cell mean nothing */
    bool is_literal; /* quotes are text */
} CsvDialect;

/* One row of the file. */
typedef struct {
    enum { CELLS_OPEN, CELLS_READ, CELLS_STRAY_QUOTE, CELLS_TRUNCATED, CELLS_TOO_LONG } state;
    Buffer bytes, ends; /* the cells one after another, and where each ends */
    int64_t end, lines; /* the row's end in the stream's buffer, and its lines */
} Cells;

typedef struct {
    RowSource source;
    struct csv_parser parser;
    CsvDialect dialect;
    Cells cells;
    Text *keys; /* up to the last column that has a name */
    int64_t width;
    int64_t line, index; /* of the next row */
    Buffer json;
    Error row_error;
} CsvReader;

static int64_t cells_count(const Cells *cells)
{
    return BUFFER_COUNT(&cells->ends, int64_t);
}

static Text cell_at(const Cells *cells, int64_t index)
{
    const int64_t *ends = (const int64_t *)cells->ends.bytes;
    return text_slice(buffer_text(&cells->bytes), index ? ends[index - 1] : 0, ends[index]);
}

static Text cell_trimmed(const Cells *cells, int64_t index)
{
    return row_text_trim(cell_at(cells, index));
}

/* The number of cells up to the last that is not blank. */
static int64_t cells_width(const Cells *cells)
{
    int64_t width = cells_count(cells);
    while (width && !cell_trimmed(cells, width - 1).size)
        width--;
    return width;
}

static void cell_append(void *bytes, size_t size, void *object)
{
    Cells *cells = object;
    buffer_append(&cells->bytes, (Text){bytes, (int64_t)size});
    BUFFER_PUSH(&cells->ends, int64_t, cells->bytes.size);
}

static void row_close(int last, void *cells)
{
    ((Cells *)cells)->state = CELLS_READ;
}

static int is_line_end(unsigned char byte)
{
    return byte == '\n';
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

static int is_nothing(unsigned char byte)
{
    return false;
}

/* Strict within quotes, where a guess could swallow rows. Outside them a quote is text, as in 5" of rain. */
static void line_parse(struct csv_parser *parser, Text line, Cells *cells)
{
    for (int64_t at = 0; at < line.size;) {
        csv_set_opts(parser, CSV_REPALL_NL | CSV_STRICT);
        at += (int64_t)csv_parse(parser, line.bytes + at, (size_t)(line.size - at), cell_append, row_close, cells);
        if (at == line.size)
            return;
        ASSERT(csv_error(parser) == CSV_EPARSE);
        if (parser->quoted) {
            cells->state = CELLS_STRAY_QUOTE;
            return;
        }
        csv_set_opts(parser, 0);
        at += (int64_t)csv_parse(parser, line.bytes + at, 1, cell_append, row_close, cells);
    }
}

/* Reads the row that starts at `first` of the stream's buffer. At the file's end it has no lines. */
static bool cells_read(CsvReader *reader, CsvDialect dialect, int64_t first, int64_t limit, Error *error)
{
    struct csv_parser *parser = &reader->parser;
    Cells *cells = &reader->cells;
    csv_set_opts(parser, 0);
    csv_fini(parser, NULL, NULL, NULL);
    csv_set_delim(parser, (unsigned char)dialect.delimiter);
    csv_set_quote(parser, dialect.is_literal ? NO_CHARACTER : '"');
    csv_set_space_func(parser, dialect.is_padded ? is_space : is_nothing);
    cells->state = CELLS_OPEN;
    cells->bytes.size = 0;
    cells->ends.size = 0;
    cells->lines = 0;
    cells->end = first;
    while (cells->state == CELLS_OPEN) {
        int64_t start = cells->end;
        if (!text_stream_line(reader->source.stream, start, limit, &cells->end, error))
            return false;
        cells->lines += cells->end > start;
        if (cells->end > limit) {
            cells->state = CELLS_TOO_LONG;
        } else if (cells->end > start) {
            line_parse(parser, text_slice(text_stream_buffered(reader->source.stream), start, cells->end), cells);
        } else {
            csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI);
            cells->state = csv_fini(parser, cell_append, row_close, cells) == 0 ? CELLS_READ : CELLS_TRUNCATED;
        }
    }
    return true;
}

static bool text_equal_in_any_case(Text a, Text b)
{
    return a.size == b.size && strncasecmp(a.bytes, b.bytes, (size_t)a.size) == 0;
}

/* Returns the source's spelling of the column that a cell names, or NULL. An exact match wins over one in another
 * letter case. */
static const char *column_named(StringList columns, Text cell)
{
    const char *found = NULL;
    for (int i = 0; i < columns.count; i++) {
        Text name = text_of(columns.items[i]);
        if (found ? text_equal(cell, name) : text_equal_in_any_case(cell, name))
            found = columns.items[i];
    }
    return found;
}

/* A row that may be the header. */
typedef struct {
    CsvDialect dialect;
    int64_t first, line, index;
    int64_t cells, known, filled; /* all its cells, those that name a column, and those that are not blank */
    bool is_confirmed;            /* it is the first row, and the next has as many cells */
} HeaderCandidate;

static void candidate_count_cells(const CsvReader *reader, HeaderCandidate *candidate)
{
    const Cells *cells = &reader->cells;
    candidate->cells = cells_count(cells);
    candidate->known = 0;
    candidate->filled = 0;
    for (int64_t i = 0; cells->state == CELLS_READ && i < cells_count(cells); i++) {
        candidate->known += column_named(reader->source.columns, cell_trimmed(cells, i)) != NULL;
        candidate->filled += cell_trimmed(cells, i).size > 0;
    }
}

/* Among equals the first stays, unless another delimiter splits the same row further. What another finds below a
 * confirmed header lies in a cell, as a Markdown table may. */
static bool candidate_is_better(const HeaderCandidate *candidate, const HeaderCandidate *best)
{
    if (candidate->first != best->first && candidate->is_confirmed != best->is_confirmed)
        return candidate->is_confirmed;
    if (candidate->known != best->known)
        return candidate->known > best->known;
    return candidate->known ? candidate->first == best->first && candidate->cells > best->cells
                            : candidate->filled > best->filled;
}

/* Looks for a better header than `best` in one dialect. A cell of the data may happen to read "text", so a row with one
 * known name must also stand apart from those above. */
static bool header_search(CsvReader *reader, CsvDialect dialect, HeaderCandidate *best, Error *error)
{
    HeaderCandidate candidate = {.dialect = dialect, .line = 1, .index = 1};
    int64_t widest_above = 0;
    bool after_gap = true;
    int titles = 0;
    while (titles <= MAX_TITLE_ROWS) {
        const Cells *cells = &reader->cells;
        if (!cells_read(reader, dialect, candidate.first, HEADER_REACH, error))
            return false;
        if (!cells->lines || cells->state == CELLS_TOO_LONG)
            break;
        candidate_count_cells(reader, &candidate);
        if (candidate.known == 1 && !after_gap && candidate.filled <= widest_above && (widest_above > 1 || titles > 2))
            candidate.known = 0;
        bool is_first = candidate.known && candidate.filled > 1 && !titles;
        if (is_first && !cells_read(reader, dialect, cells->end, HEADER_REACH, error))
            return false;
        candidate.is_confirmed = is_first && cells->state == CELLS_READ && cells_count(cells) == candidate.cells;
        if (candidate_is_better(&candidate, best))
            *best = candidate;
        if (is_first)
            break;
        widest_above = max_i64(widest_above, candidate.filled);
        after_gap = !candidate.filled;
        candidate.first = cells->end;
        candidate.line += cells->lines;
        candidate.index++;
        if (candidate.filled)
            titles++;
    }
    return true;
}

static bool no_header_report(Pool *pool, const CsvReader *reader, Error *error)
{
    StringList names = {0};
    for (int64_t i = 0; i < cells_count(&reader->cells) && names.count < MAX_NAMES_SHOWN; i++) {
        Text cell = cell_trimmed(&reader->cells, i);
        if (cell.size)
            POOL_APPEND(
                pool, names.items, names.count,
                pool_format(pool, "'%s'", text_repair_utf8(pool, text_slice(cell, 0, min_i64(cell.size, 40))).bytes));
    }
    return FAIL_INPUT(error,
                      "%s:%lld: no header names a column that is read, such as text, or prompt and completion; choose "
                      "from %s with the source's columns or field, add a header, or set format: text",
                      reader->source.file->name, (long long)reader->line, string_list_format(pool, names));
}

static bool keys_read(Pool *pool, CsvReader *reader, Error *error)
{
    const Cells *cells = &reader->cells;
    StringList columns = reader->source.columns;
    reader->width = cells_width(cells);
    reader->keys = POOL_NEW(pool, Text, reader->width);
    for (int64_t i = 0; i < reader->width; i++) {
        const char *column = column_named(columns, cell_trimmed(cells, i));
        reader->keys[i] = column ? text_of(column) : text_copy(pool, cell_trimmed(cells, i));
        for (int64_t j = 0; column && j < i; j++)
            if (text_equal(reader->keys[j], reader->keys[i]))
                return FAIL_INPUT(error, "%s:%lld: columns %lld and %lld are both named '%s'; rename one",
                                  reader->source.file->name, (long long)reader->line, (long long)j + 1,
                                  (long long)i + 1, column);
    }
    return true;
}

static void row_consume(CsvReader *reader)
{
    text_stream_consume(reader->source.stream, reader->cells.end);
    reader->line += reader->cells.lines;
    reader->index++;
}

static bool header_read(Pool *pool, CsvReader *reader, Error *error)
{
    bool by_tabs = reader->source.file->format == FORMAT_TSV;
    HeaderCandidate best = {.dialect.delimiter = ',', .line = 1};
    for (const char *delimiter = by_tabs ? "\t,;|" : ",;\t|"; *delimiter; delimiter++)
        if (!header_search(reader, (CsvDialect){.delimiter = *delimiter, .is_padded = true}, &best, error))
            return false;
    reader->line = best.line;
    reader->index = best.index;
    if (!cells_read(reader, best.dialect, best.first, HEADER_REACH, error))
        return false;
    Text buffered = text_stream_buffered(reader->source.stream);
    if (buffered.size <= HEADER_REACH && text_has_only(buffered, WHITESPACE ",;|"))
        return true;
    if (!best.known)
        return no_header_report(pool, reader, error);
    reader->dialect = best.dialect;
    Text header = text_slice(buffered, best.first, reader->cells.end);
    const char *gap = memchr(header.bytes, best.dialect.delimiter, (size_t)header.size);
    reader->dialect.is_padded = gap && gap + 1 < header.bytes + header.size && gap[1] == ' ';
    /* A program that would part columns by semicolons puts no quotes around commas. */
    if (!gap && !by_tabs)
        reader->dialect.delimiter = NO_CHARACTER;
    bool ok = keys_read(pool, reader, error);
    row_consume(reader);
    return ok;
}

static void csv_reader_close(void *object)
{
    CsvReader *reader = object;
    csv_free(&reader->parser);
    free(reader->cells.bytes.bytes);
    free(reader->cells.ends.bytes);
    free(reader->json.bytes);
}

static bool csv_reader_open(Pool *pool, RowSource source, void **state, Error *error)
{
    CsvReader *reader = POOL_NEW(pool, CsvReader, 1);
    *state = reader;
    reader->source = source;
    csv_init(&reader->parser, 0);
    csv_set_term_func(&reader->parser, is_line_end);
    csv_set_blk_size(&reader->parser, 256 * KIB);
    buffer_extend(&reader->cells.bytes, 0);
    pool_defer(pool, csv_reader_close, reader);
    return header_read(pool, reader, error);
}

/* Many programs write tabs between cells and never quote, so that a cell may start with a quotation. */
static bool row_read(CsvReader *reader, Error *error)
{
    static const char *const problems[] = {
        [CELLS_STRAY_QUOTE] = "a cell starts with a quote that closes before the cell ends; put the whole cell in "
                              "quotes, and double each quote inside it",
        [CELLS_TRUNCATED] =
            "the file ends inside this row's quotes, so it is cut short or lacks a quote; close the quote, "
            "or export the file again",
        [CELLS_TOO_LONG] = "this row does not end within the limit of 256 MiB; close its quotes, or split it",
    };
    _Static_assert(RECORD_MAX_BYTES == 256 * MIB, "a message has the limit");
    if (!cells_read(reader, reader->dialect, 0, RECORD_MAX_BYTES, error))
        return false;
    const char *problem = problems[reader->cells.state];
    if (reader->cells.state == CELLS_STRAY_QUOTE && reader->dialect.delimiter == '\t') {
        if (!cells_read(reader, (CsvDialect){.delimiter = '\t', .is_literal = true}, 0, RECORD_MAX_BYTES, error))
            return false;
        problem = cells_count(&reader->cells) == reader->width ? NULL : problem;
    }
    return !problem || FAIL_INPUT(error, "%s:%lld: %s", reader->source.file->name, (long long)reader->line, problem);
}

/* Files that were joined repeat the header. One cell that reads "text" is more likely data. */
static bool row_is_header(const CsvReader *reader)
{
    bool same = reader->width > 1 && cells_width(&reader->cells) == reader->width;
    for (int64_t i = 0; same && i < reader->width; i++)
        same = text_equal_in_any_case(cell_trimmed(&reader->cells, i), reader->keys[i]);
    return same;
}

static Text row_write(CsvReader *reader)
{
    Buffer *json = &reader->json;
    json->size = 0;
    for (int64_t i = 0; i < reader->width; i++) {
        if (!reader->keys[i].size)
            continue;
        buffer_append(json, text_of(json->size ? "," : "{"));
        json_string_append(json, reader->keys[i]);
        BUFFER_PUSH(json, char, ':');
        json_string_append(json, cell_at(&reader->cells, i));
    }
    BUFFER_PUSH(json, char, '}');
    return buffer_text(json);
}

/* Returns the row that has been read, as JSON or as what is wrong with it. */
static FileRow row_convert(CsvReader *reader)
{
    const Cells *cells = &reader->cells;
    FileRow row = {.line = reader->line, .index = reader->index == reader->line ? 0 : reader->index};
    row.is_bad = cells_count(cells) < reader->width || cells_width(cells) > reader->width;
    if (row.is_bad)
        error_set(&reader->row_error, ERROR_INPUT,
                  "the header has %lld cells and this row %lld; give it one for each column, in quotes if the cell "
                  "holds a line break or the delimiter",
                  (long long)reader->width, (long long)cells_count(cells));
    row.text = row.is_bad ? text_of(reader->row_error.message) : row_write(reader);
    return row;
}

static bool csv_reader_next(void *state, FileRow *row, Error *error)
{
    CsvReader *reader = state;
    *row = (FileRow){0};
    while (reader->width && !row->text.bytes) {
        if (!row_read(reader, error))
            return false;
        if (!reader->cells.lines)
            break;
        if (cells_width(&reader->cells) && !row_is_header(reader))
            *row = row_convert(reader);
        row_consume(reader);
    }
    return true;
}

const RowReader csv_rows = {csv_reader_open, csv_reader_next};
