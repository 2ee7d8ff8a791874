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
} Dialect;

/* One row of the file. */
typedef struct {
    enum { CELLS_OPEN, CELLS_READ, CELLS_STRAY_QUOTE, CELLS_CUT, CELLS_TOO_LONG } state;
    Buffer bytes, ends; /* the cells one after another, and where each ends */
    int64_t end, lines; /* of the row, in what the stream holds */
} Cells;

typedef struct {
    RowSource source;
    struct csv_parser parser;
    Dialect dialect;
    Cells cells;
    Text *keys; /* up to the last column that has a name */
    int64_t width;
    int64_t line, index; /* of the next row */
    Buffer json;
    Error fault;
} Sheet;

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

static void cell_take(void *bytes, size_t size, void *object)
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
        at += (int64_t)csv_parse(parser, line.bytes + at, (size_t)(line.size - at), cell_take, row_close, cells);
        if (at == line.size)
            return;
        ASSERT(csv_error(parser) == CSV_EPARSE);
        if (parser->quoted) {
            cells->state = CELLS_STRAY_QUOTE;
            return;
        }
        csv_set_opts(parser, 0);
        at += (int64_t)csv_parse(parser, line.bytes + at, 1, cell_take, row_close, cells);
    }
}

/* Reads the row that starts at `first` of what the stream holds. At the file's end it has no lines. */
static bool cells_read(Sheet *sheet, Dialect dialect, int64_t first, int64_t limit, Error *error)
{
    struct csv_parser *parser = &sheet->parser;
    Cells *cells = &sheet->cells;
    csv_set_opts(parser, 0);
    csv_fini(parser, NULL, NULL, NULL);
    csv_set_delim(parser, (unsigned char)dialect.delimiter);
    csv_set_quote(parser, dialect.is_literal ? NO_CHARACTER : '"');
    csv_set_space_func(parser, dialect.is_padded ? is_space : is_nothing);
    cells->state = CELLS_OPEN;
    cells->bytes.size = cells->ends.size = cells->lines = 0;
    for (cells->end = first; cells->state == CELLS_OPEN;) {
        int64_t start = cells->end;
        if (!text_stream_line(sheet->source.stream, start, limit, &cells->end, error))
            return false;
        cells->lines += cells->end > start;
        if (cells->end > limit) {
            cells->state = CELLS_TOO_LONG;
        } else if (cells->end > start) {
            line_parse(parser, text_slice(text_stream_buffered(sheet->source.stream), start, cells->end), cells);
        } else {
            csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI);
            cells->state = csv_fini(parser, cell_take, row_close, cells) == 0 ? CELLS_READ : CELLS_CUT;
        }
    }
    return true;
}

static bool text_equal_in_any_case(Text a, Text b)
{
    return a.size == b.size && strncasecmp(a.bytes, b.bytes, (size_t)a.size) == 0;
}

/* The source's spelling of the column that a cell names, or NULL. */
static const char *column_named(StringList columns, Text cell)
{
    const char *found = NULL;
    for (int i = 0; i < columns.count; i++)
        if ((found ? text_equal : text_equal_in_any_case)(cell, text_of(columns.items[i])))
            found = columns.items[i];
    return found;
}

/* A row that may be the header. */
typedef struct {
    Dialect dialect;
    int64_t first, line, index;
    int64_t cells, known, filled; /* all its cells, those that name a column, and those that are not blank */
    bool is_borne_out;            /* it is the first row, and the next has as many cells */
} Heading;

static void heading_weigh(const Sheet *sheet, Heading *heading)
{
    const Cells *cells = &sheet->cells;
    heading->cells = cells_count(cells);
    heading->known = heading->filled = 0;
    for (int64_t i = 0; cells->state == CELLS_READ && i < cells_count(cells); i++) {
        heading->known += column_named(sheet->source.columns, cell_trimmed(cells, i)) != NULL;
        heading->filled += cell_trimmed(cells, i).size > 0;
    }
}

/* Among equals the first stays, unless another delimiter parts the same row further. What another finds below a header
 * that is borne out lies in a cell, as a Markdown table may. */
static bool heading_is_better(const Heading *heading, const Heading *best)
{
    if (heading->first != best->first && heading->is_borne_out != best->is_borne_out)
        return heading->is_borne_out;
    if (heading->known != best->known)
        return heading->known > best->known;
    return heading->known ? heading->first == best->first && heading->cells > best->cells
                          : heading->filled > best->filled;
}

/* A cell of the data may happen to read "text". So a row with one known name must also stand apart from those above. */
static bool headings_try(Sheet *sheet, Dialect dialect, Heading *best, Error *error)
{
    Heading heading = {.dialect = dialect, .line = 1, .index = 1};
    int64_t widest_above = 0;
    bool after_gap = true;
    for (int titles = 0; titles <= MAX_TITLE_ROWS; titles += heading.filled > 0, heading.index++) {
        const Cells *cells = &sheet->cells;
        if (!cells_read(sheet, dialect, heading.first, HEADER_REACH, error))
            return false;
        if (!cells->lines || cells->state == CELLS_TOO_LONG)
            break;
        heading_weigh(sheet, &heading);
        if (heading.known == 1 && !after_gap && heading.filled <= widest_above && (widest_above > 1 || titles > 2))
            heading.known = 0;
        bool is_first = heading.known && heading.filled > 1 && !titles;
        if (is_first && !cells_read(sheet, dialect, cells->end, HEADER_REACH, error))
            return false;
        heading.is_borne_out = is_first && cells->state == CELLS_READ && cells_count(cells) == heading.cells;
        if (heading_is_better(&heading, best))
            *best = heading;
        if (is_first)
            break;
        widest_above = max_i64(widest_above, heading.filled);
        after_gap = !heading.filled;
        heading.first = cells->end;
        heading.line += cells->lines;
    }
    return true;
}

static bool header_lack_report(Pool *pool, const Sheet *sheet, Error *error)
{
    StringList names = {0};
    for (int64_t i = 0; i < cells_count(&sheet->cells) && names.count < MAX_NAMES_SHOWN; i++) {
        Text cell = cell_trimmed(&sheet->cells, i);
        if (cell.size)
            POOL_APPEND(
                pool, names.items, names.count,
                pool_format(pool, "'%s'", text_repair_utf8(pool, text_slice(cell, 0, min_i64(cell.size, 40))).bytes));
    }
    return FAIL_INPUT(error,
                      "%s:%lld: no header names a column that is read, such as text, or prompt and completion; choose "
                      "from %s with the source's columns or field, add a header, or set format: text",
                      sheet->source.file->name, (long long)sheet->line, string_list_format(pool, names));
}

static bool keys_take(Pool *pool, Sheet *sheet, Error *error)
{
    const Cells *cells = &sheet->cells;
    StringList columns = sheet->source.columns;
    sheet->width = cells_width(cells);
    sheet->keys = POOL_NEW(pool, Text, sheet->width);
    for (int64_t i = 0; i < sheet->width; i++) {
        const char *column = column_named(columns, cell_trimmed(cells, i));
        sheet->keys[i] = column ? text_of(column) : text_copy(pool, cell_trimmed(cells, i));
        for (int64_t j = 0; column && j < i; j++)
            if (text_equal(sheet->keys[j], sheet->keys[i]))
                return FAIL_INPUT(error, "%s:%lld: columns %lld and %lld are both named '%s'; rename one",
                                  sheet->source.file->name, (long long)sheet->line, (long long)j + 1, (long long)i + 1,
                                  column);
    }
    return true;
}

static void row_leave(Sheet *sheet)
{
    text_stream_consume(sheet->source.stream, sheet->cells.end);
    sheet->line += sheet->cells.lines;
    sheet->index++;
}

static bool header_read(Pool *pool, Sheet *sheet, Error *error)
{
    bool by_tabs = sheet->source.file->format == FORMAT_TSV;
    Heading best = {.dialect.delimiter = ',', .line = 1};
    for (const char *delimiter = by_tabs ? "\t,;|" : ",;\t|"; *delimiter; delimiter++)
        if (!headings_try(sheet, (Dialect){.delimiter = *delimiter, .is_padded = true}, &best, error))
            return false;
    sheet->line = best.line;
    sheet->index = best.index;
    if (!cells_read(sheet, best.dialect, best.first, HEADER_REACH, error))
        return false;
    Text held = text_stream_buffered(sheet->source.stream);
    if (held.size <= HEADER_REACH && text_has_only(held, WHITESPACE ",;|"))
        return true;
    if (!best.known)
        return header_lack_report(pool, sheet, error);
    sheet->dialect = best.dialect;
    Text header = text_slice(held, best.first, sheet->cells.end);
    const char *gap = memchr(header.bytes, best.dialect.delimiter, (size_t)header.size);
    sheet->dialect.is_padded = gap && gap + 1 < header.bytes + header.size && gap[1] == ' ';
    /* A program that would part columns by semicolons puts no quotes around commas. */
    if (!gap && !by_tabs)
        sheet->dialect.delimiter = NO_CHARACTER;
    bool ok = keys_take(pool, sheet, error);
    row_leave(sheet);
    return ok;
}

static void sheet_close(void *object)
{
    Sheet *sheet = object;
    csv_free(&sheet->parser);
    free(sheet->cells.bytes.bytes);
    free(sheet->cells.ends.bytes);
    free(sheet->json.bytes);
}

static bool sheet_open(Pool *pool, RowSource source, void **state, Error *error)
{
    Sheet *sheet = *state = POOL_NEW(pool, Sheet, 1);
    sheet->source = source;
    csv_init(&sheet->parser, 0);
    csv_set_term_func(&sheet->parser, is_line_end);
    csv_set_blk_size(&sheet->parser, 256 * KIB);
    buffer_extend(&sheet->cells.bytes, 0);
    pool_defer(pool, sheet_close, sheet);
    return header_read(pool, sheet, error);
}

/* Many programs write tabs between cells and never quote, so that a cell may start with a quotation. */
static bool row_read(Sheet *sheet, Error *error)
{
    static const char *const faults[] = {
        [CELLS_STRAY_QUOTE] = "a cell starts with a quote that closes before the cell ends; put the whole cell in "
                              "quotes, and double each quote inside it",
        [CELLS_CUT] = "the file ends inside this row's quotes, so it is cut short or lacks a quote; close the quote, "
                      "or export the file again",
        [CELLS_TOO_LONG] = "this row does not end within the limit of 256 MiB; close its quotes, or split it",
    };
    _Static_assert(RECORD_MAX_BYTES == 256 * MIB, "a message has the limit");
    if (!cells_read(sheet, sheet->dialect, 0, RECORD_MAX_BYTES, error))
        return false;
    const char *fault = faults[sheet->cells.state];
    if (sheet->cells.state == CELLS_STRAY_QUOTE && sheet->dialect.delimiter == '\t') {
        if (!cells_read(sheet, (Dialect){.delimiter = '\t', .is_literal = true}, 0, RECORD_MAX_BYTES, error))
            return false;
        fault = cells_count(&sheet->cells) == sheet->width ? NULL : fault;
    }
    return !fault || FAIL_INPUT(error, "%s:%lld: %s", sheet->source.file->name, (long long)sheet->line, fault);
}

/* Files that were joined repeat it. One cell that reads "text" is more likely data. */
static bool row_is_header(const Sheet *sheet)
{
    bool same = sheet->width > 1 && cells_width(&sheet->cells) == sheet->width;
    for (int64_t i = 0; same && i < sheet->width; i++)
        same = text_equal_in_any_case(cell_trimmed(&sheet->cells, i), sheet->keys[i]);
    return same;
}

static Text row_write(Sheet *sheet)
{
    Buffer *json = &sheet->json;
    json->size = 0;
    for (int64_t i = 0; i < sheet->width; i++) {
        if (!sheet->keys[i].size)
            continue;
        buffer_append(json, text_of(json->size ? "," : "{"));
        json_string_append(json, sheet->keys[i]);
        BUFFER_PUSH(json, char, ':');
        json_string_append(json, cell_at(&sheet->cells, i));
    }
    BUFFER_PUSH(json, char, '}');
    return buffer_text(json);
}

static bool sheet_next(void *state, FileRow *row, Error *error)
{
    Sheet *sheet = state;
    const Cells *cells = &sheet->cells;
    for (*row = (FileRow){0}; sheet->width && !row->text.bytes; row_leave(sheet)) {
        if (!row_read(sheet, error))
            return false;
        if (!cells->lines)
            break;
        if (!cells_width(cells) || row_is_header(sheet))
            continue;
        *row = (FileRow){.line = sheet->line, .index = sheet->index == sheet->line ? 0 : sheet->index};
        row->is_bad = cells_count(cells) < sheet->width || cells_width(cells) > sheet->width;
        if (row->is_bad)
            error_set(&sheet->fault, ERROR_INPUT,
                      "the header has %lld cells and this row %lld; give it one for each column, in quotes if the cell "
                      "holds a line break or the delimiter",
                      (long long)sheet->width, (long long)cells_count(cells));
        row->text = row->is_bad ? text_of(sheet->fault.message) : row_write(sheet);
    }
    return true;
}

const RowReader csv_rows = {sheet_open, sheet_next};
