#include "data/records/cutter.h"

#include "core/number.h"
#include "data/formats/rows.h"
#include "data/records/seams.h"

enum { PIECE_BYTES = 256 * KIB };

struct Cutter {
    InputFiles files;
    const Filters *filters;
    const Tokenizer *tokenizer;
    Record next; /* what is known of it so far */
    Pool file_pool;
    TextStream *stream;      /* NULL between files */
    const RowReader *reader; /* NULL for a text file */
    void *rows;
    Sha256 hash; /* of a text file */
};

static Text held(const Cutter *cutter)
{
    return text_stream_held(cutter->stream);
}

static void file_leave(Cutter *cutter)
{
    if (cutter->hash.context)
        sha256_end(&cutter->hash);
    pool_free(&cutter->file_pool);
    cutter->hash = (Sha256){0};
    cutter->stream = NULL;
    cutter->next.file++;
}

static bool file_enter(Cutter *cutter, Error *error)
{
    const InputFile *file = &cutter->files.items[cutter->next.file];
    const RowReader *reader = cutter->reader = file_formats[file->format].reader;
    cutter->next = (Record){
        .file = cutter->next.file,
        .is_json = reader,
        .has_cells = reader == &csv_rows,
        .opens = true,
        .closes = reader,
        .line = 1,
    };
    if (cutter->filters->deduplicate && !reader)
        cutter->hash = sha256_begin();
    RowSource source;
    if (!row_source_open(&cutter->file_pool, file, cutter->files.columns, &source, error))
        return false;
    cutter->stream = source.stream;
    return !reader || reader->open(&cutter->file_pool, source, &cutter->rows, error);
}

static void excess_report(Cutter *cutter, Buffer *parcel, const char *what)
{
    Record record = cutter->next;
    record.fate = FATE_BAD;
    record.closes = true;
    const char *message = pool_format(&cutter->file_pool, "%s is longer than the limit of %s; split it", what,
                                      number_as_size(RECORD_MOST_BYTES).text);
    parcel_append(parcel, record, text_of(message));
}

static bool row_take(Cutter *cutter, Buffer *parcel, Error *error)
{
    Row row;
    if (!cutter->reader->next(cutter->rows, &row, error))
        return false;
    cutter->next.line = row.line;
    cutter->next.row = row.index;
    cutter->next.fate = row.is_bad ? FATE_BAD : FATE_KEPT;
    if (!row.text.bytes)
        file_leave(cutter);
    else if (row.text.size > RECORD_MOST_BYTES)
        excess_report(cutter, parcel, "this record");
    else
        parcel_append(parcel, cutter->next, row.text);
    return true;
}

static void piece_emit(Cutter *cutter, Buffer *parcel, Seam seam, bool closes)
{
    Record *next = &cutter->next;
    Text own = text_slice(held(cutter), next->context_bytes, seam.at);
    next->closes = closes;
    if (cutter->hash.context)
        sha256_add(&cutter->hash, own.bytes, own.size);
    if (cutter->hash.context && closes) {
        next->digest = sha256_end(&cutter->hash);
        cutter->hash = (Sha256){0};
    }
    parcel_append(parcel, *next, text_slice(held(cutter), 0, seam.at));
    for (int64_t at = 0; at < own.size; at++)
        next->line += own.bytes[at] == '\n';
    *next = (Record){.file = next->file,
                     .line = next->line,
                     .context_bytes = seam.context_bytes,
                     .context_tokens = seam.context_tokens};
    text_stream_drop(cutter->stream, seam.at - seam.context_bytes);
    if (closes)
        file_leave(cutter);
}

/* An expression must see a document whole. */
static bool piece_take(Cutter *cutter, Buffer *parcel, Error *error)
{
    bool whole = cutter->filters->include.count || cutter->filters->exclude.count;
    for (int64_t size = cutter->next.context_bytes + PIECE_BYTES; size <= RECORD_MOST_BYTES; size += PIECE_BYTES) {
        if (!text_stream_want(cutter->stream, size + SEAM_REACH, error))
            return false;
        Seam seam = {held(cutter).size};
        bool closes = seam.at < size + SEAM_REACH;
        if (closes || (!whole && seam_find(cutter->tokenizer, held(cutter), size, &seam))) {
            piece_emit(cutter, parcel, seam, closes);
            return true;
        }
    }
    excess_report(cutter, parcel,
                  whole ? "this document, which include and exclude search whole,"
                        : "the text without a break from here on");
    file_leave(cutter);
    return true;
}

static void cutter_free(void *cutter)
{
    file_leave(cutter);
}

Cutter *cutter_create(Pool *pool, InputFiles files, const Reading *reading, const Tokenizer *tokenizer)
{
    Cutter *cutter = POOL_NEW(pool, Cutter, 1);
    *cutter = (Cutter){files, &reading->filters, tokenizer};
    pool_defer(pool, cutter_free, cutter);
    return cutter;
}

bool cutter_fill(Cutter *cutter, Buffer *parcel, int64_t bytes, Error *error)
{
    while (parcel->size < bytes && cutter->next.file < cutter->files.count) {
        if (cutter->files.items[cutter->next.file].is_image)
            parcel_append(parcel, (Record){cutter->next.file++, .opens = true, .closes = true}, (Text){0});
        else if ((!cutter->stream && !file_enter(cutter, error)) ||
                 !(cutter->reader ? row_take : piece_take)(cutter, parcel, error))
            return false;
    }
    return true;
}
