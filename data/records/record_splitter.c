#include "data/records/record_splitter.h"

#include "core/number.h"
#include "data/formats/rows.h"
#include "data/records/split_points.h"

enum { PIECE_BYTES = 256 * KIB };

struct RecordSplitter {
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

static Text held(const RecordSplitter *cutter)
{
    return text_stream_buffered(cutter->stream);
}

static void file_leave(RecordSplitter *cutter)
{
    if (cutter->hash.context)
        sha256_final(&cutter->hash);
    pool_free(&cutter->file_pool);
    cutter->hash = (Sha256){0};
    cutter->stream = NULL;
    cutter->next.file++;
}

static bool file_enter(RecordSplitter *cutter, Error *error)
{
    const InputFile *file = &cutter->files.items[cutter->next.file];
    const RowReader *reader = cutter->reader = file_formats[file->format].reader;
    cutter->next = (Record){
        .file = cutter->next.file,
        .is_json = reader,
        .is_csv = reader == &csv_rows,
        .is_first_piece = true,
        .is_last_piece = reader,
        .line = 1,
    };
    if (cutter->filters->deduplicate && !reader)
        cutter->hash = sha256_init();
    RowSource source;
    if (!row_source_open(&cutter->file_pool, file, cutter->files.columns, &source, error))
        return false;
    cutter->stream = source.stream;
    return !reader || reader->open(&cutter->file_pool, source, &cutter->rows, error);
}

static void excess_report(RecordSplitter *cutter, Buffer *parcel, const char *what)
{
    Record record = cutter->next;
    record.result = RECORD_BAD;
    record.is_last_piece = true;
    const char *message = pool_format(&cutter->file_pool, "%s is longer than the limit of %s; split it", what,
                                      number_format_size(RECORD_MAX_BYTES).text);
    record_buffer_append(parcel, record, text_of(message));
}

static bool row_take(RecordSplitter *cutter, Buffer *parcel, Error *error)
{
    FileRow row;
    if (!cutter->reader->next(cutter->rows, &row, error))
        return false;
    cutter->next.line = row.line;
    cutter->next.row = row.index;
    cutter->next.result = row.is_bad ? RECORD_BAD : RECORD_KEPT;
    if (!row.text.bytes)
        file_leave(cutter);
    else if (row.text.size > RECORD_MAX_BYTES)
        excess_report(cutter, parcel, "this record");
    else
        record_buffer_append(parcel, cutter->next, row.text);
    return true;
}

static void piece_emit(RecordSplitter *cutter, Buffer *parcel, SplitPoint seam, bool closes)
{
    Record *next = &cutter->next;
    Text own = text_slice(held(cutter), next->context_bytes, seam.offset);
    next->is_last_piece = closes;
    if (cutter->hash.context)
        sha256_update(&cutter->hash, own.bytes, own.size);
    if (cutter->hash.context && closes) {
        next->digest = sha256_final(&cutter->hash);
        cutter->hash = (Sha256){0};
    }
    record_buffer_append(parcel, *next, text_slice(held(cutter), 0, seam.offset));
    for (int64_t at = 0; at < own.size; at++)
        next->line += own.bytes[at] == '\n';
    *next = (Record){.file = next->file,
                     .line = next->line,
                     .context_bytes = seam.context_bytes,
                     .context_tokens = seam.context_tokens};
    text_stream_consume(cutter->stream, seam.offset - seam.context_bytes);
    if (closes)
        file_leave(cutter);
}

/* An expression must see a document whole. */
static bool piece_take(RecordSplitter *cutter, Buffer *parcel, Error *error)
{
    bool whole = cutter->filters->include.count || cutter->filters->exclude.count;
    for (int64_t size = cutter->next.context_bytes + PIECE_BYTES; size <= RECORD_MAX_BYTES; size += PIECE_BYTES) {
        if (!text_stream_fill(cutter->stream, size + SPLIT_POINT_REACH, error))
            return false;
        SplitPoint seam = {held(cutter).size};
        bool closes = seam.offset < size + SPLIT_POINT_REACH;
        if (closes || (!whole && split_point_find(cutter->tokenizer, held(cutter), size, &seam))) {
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

RecordSplitter *record_splitter_create(Pool *pool, InputFiles files, const ReadOptions *reading,
                                       const Tokenizer *tokenizer)
{
    RecordSplitter *cutter = POOL_NEW(pool, RecordSplitter, 1);
    *cutter = (RecordSplitter){files, &reading->filters, tokenizer};
    pool_defer(pool, cutter_free, cutter);
    return cutter;
}

bool record_splitter_fill(RecordSplitter *cutter, Buffer *parcel, int64_t bytes, Error *error)
{
    while (parcel->size < bytes && cutter->next.file < cutter->files.count) {
        if (cutter->files.items[cutter->next.file].is_image)
            record_buffer_append(parcel,
                                 (Record){.file = cutter->next.file++, .is_first_piece = true, .is_last_piece = true},
                                 (Text){0});
        else if ((!cutter->stream && !file_enter(cutter, error)) ||
                 !(cutter->reader ? row_take : piece_take)(cutter, parcel, error))
            return false;
    }
    return true;
}
