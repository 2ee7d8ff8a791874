/* Takes rows from a format's reader, or pieces of a text file up to a split point. */
#include "data/records/record_splitter.h"

#include "core/number.h"
#include "data/formats/rows.h"
#include "data/records/split_points.h"

struct RecordSplitter {
    InputFiles files;
    const Filters *filters;
    const Tokenizer *tokenizer;
    bool reads_all_columns; /* since a reward sees the whole record */
    Record next;            /* what is known so far of the next record */
    Pool file_pool;
    TextStream *stream;      /* NULL between files */
    const RowReader *reader; /* NULL for a text file */
    void *reader_state;
    Sha256 hash; /* of a text file's bytes so far, for deduplication */

    int64_t pieces;      /* that it has given */
    int64_t bytes_left;  /* before it pauses */
    bool may_drop_texts; /* a text file's last piece can take back its first, so no pause may lie between them */
};

static Text buffered(const RecordSplitter *splitter)
{
    return text_stream_buffered(splitter->stream);
}

static void file_close(RecordSplitter *splitter)
{
    if (splitter->hash.context)
        sha256_final(&splitter->hash);
    pool_free(&splitter->file_pool);
    splitter->hash = (Sha256){0};
    splitter->stream = NULL;
    splitter->next.file++;
}

static bool file_open(RecordSplitter *splitter, Error *error)
{
    const InputFile *file = &splitter->files.items[splitter->next.file];
    const RowReader *reader = file_formats[file->format].reader;
    splitter->reader = reader;
    splitter->next = (Record){
        .file = splitter->next.file,
        .is_json = reader != NULL,
        .is_csv = reader == &csv_rows,
        .is_first_piece = true,
        .is_last_piece = reader != NULL,
        .line = 1,
    };
    if (splitter->filters->deduplicate && !reader)
        splitter->hash = sha256_init();
    RowSource source;
    if (!row_source_open(&splitter->file_pool, file, splitter->files.columns, &source, error))
        return false;
    splitter->stream = source.stream;
    source.reads_all_columns = splitter->reads_all_columns;
    return !reader || reader->open(&splitter->file_pool, source, &splitter->reader_state, error);
}

/* Appends a bad record, whose payload says that `what` is too long. */
static void too_long_append(RecordSplitter *splitter, Buffer *records, const char *what)
{
    Record record = splitter->next;
    record.result = RECORD_BAD;
    record.is_last_piece = true;
    const char *message = pool_format(&splitter->file_pool, "%s is longer than the limit of %s; split it", what,
                                      number_format_size(RECORD_MAX_BYTES).text);
    record_buffer_append(records, record, text_of(message));
}

static bool row_append(RecordSplitter *splitter, Buffer *records, Error *error)
{
    FileRow row;
    if (!splitter->reader->next(splitter->reader_state, &row, error))
        return false;
    splitter->next.line = row.line;
    splitter->next.row = row.index;
    splitter->next.result = row.is_bad ? RECORD_BAD : RECORD_KEPT;
    if (!row.text.bytes)
        file_close(splitter);
    else if (row.text.size > RECORD_MAX_BYTES)
        too_long_append(splitter, records, "this record");
    else
        record_buffer_append(records, splitter->next, row.text);
    return true;
}

/* Appends the text up to `split`, and keeps that split point's context for the next piece. */
static void piece_emit(RecordSplitter *splitter, Buffer *records, SplitPoint split, bool is_last)
{
    Record *next = &splitter->next;
    Text own = text_slice(buffered(splitter), next->context_bytes, split.offset);
    next->is_last_piece = is_last;
    if (splitter->hash.context)
        sha256_update(&splitter->hash, own.bytes, own.size);
    if (splitter->hash.context && is_last) {
        next->digest = sha256_final(&splitter->hash);
        splitter->hash = (Sha256){0};
    }
    record_buffer_append(records, *next, text_slice(buffered(splitter), 0, split.offset));
    for (int64_t at = 0; at < own.size; at++)
        next->line += own.bytes[at] == '\n';
    *next = (Record){.file = next->file,
                     .line = next->line,
                     .context_bytes = split.context_bytes,
                     .context_tokens = split.context_tokens};
    text_stream_consume(splitter->stream, split.offset - split.context_bytes);
    if (is_last)
        file_close(splitter);
}

/* Appends the next piece of a text file. A regex filter must see a document whole, so then there is one piece. */
static bool piece_append(RecordSplitter *splitter, Buffer *records, Error *error)
{
    bool needs_whole = splitter->filters->include.count || splitter->filters->exclude.count;
    for (int64_t size = splitter->next.context_bytes + PIECE_BYTES; size <= RECORD_MAX_BYTES; size += PIECE_BYTES) {
        if (!text_stream_fill(splitter->stream, size + SPLIT_POINT_REACH, error))
            return false;
        SplitPoint split = {buffered(splitter).size};
        bool is_last = split.offset < size + SPLIT_POINT_REACH;
        if (is_last || (!needs_whole && split_point_find(splitter->tokenizer, buffered(splitter), size, &split))) {
            piece_emit(splitter, records, split, is_last);
            return true;
        }
    }
    too_long_append(splitter, records,
                    needs_whole ? "this document, which include and exclude search whole,"
                                : "the text without a break from here on");
    file_close(splitter);
    return true;
}

static void splitter_free(void *splitter)
{
    file_close(splitter);
}

RecordSplitter *record_splitter_create(Pool *pool, InputFiles files, const ReadOptions *options,
                                       const Tokenizer *tokenizer)
{
    RecordSplitter *splitter = POOL_NEW(pool, RecordSplitter, 1);
    const Filters *filters = &options->filters;
    *splitter = (RecordSplitter){
        .files = files,
        .filters = filters,
        .tokenizer = tokenizer,
        .reads_all_columns = options->objective == OBJECTIVE_GRPO,
        .bytes_left = INT64_MAX,
        .may_drop_texts =
            filters->min_chars || filters->max_chars || filters->deduplicate || options->on_error == ON_ERROR_SKIP,
    };
    pool_defer(pool, splitter_free, splitter);
    return splitter;
}

static bool record_append(RecordSplitter *splitter, Buffer *records, Error *error)
{
    /* An image's file is one record, and the record encoder reads it. */
    if (splitter->files.items[splitter->next.file].is_image) {
        Record record = {.file = splitter->next.file, .is_first_piece = true, .is_last_piece = true};
        record_buffer_append(records, record, (Text){0});
        splitter->next.file++;
        return true;
    }
    if (!splitter->stream && !file_open(splitter, error))
        return false;
    return splitter->reader ? row_append(splitter, records, error) : piece_append(splitter, records, error);
}

static bool has_ended(const RecordSplitter *splitter)
{
    return splitter->next.file >= splitter->files.count;
}

static bool has_paused(const RecordSplitter *splitter)
{
    return splitter->bytes_left <= 0 && (splitter->next.is_first_piece || !splitter->may_drop_texts);
}

bool record_splitter_fill(RecordSplitter *splitter, Buffer *records, int64_t bytes, Error *error)
{
    while (records->size < bytes && !has_ended(splitter) && !has_paused(splitter)) {
        int64_t before = records->size;
        if (!record_append(splitter, records, error))
            return false;
        if (records->size == before)
            continue;
        splitter->pieces++;
        splitter->bytes_left -= ((const Record *)(records->bytes + before))->size;
    }
    return true;
}

bool record_splitter_seek(RecordSplitter *splitter, int64_t piece, int64_t bytes, Error *error)
{
    Buffer passed = {0};
    bool ok = true;
    splitter->bytes_left = INT64_MAX;
    while (ok && splitter->pieces < piece && !has_ended(splitter)) {
        passed.size = 0;
        ok = record_splitter_fill(splitter, &passed, 1, error);
    }
    free(passed.bytes);
    splitter->bytes_left = bytes;
    return ok;
}

int64_t record_splitter_pause_point(const RecordSplitter *splitter)
{
    return has_ended(splitter) ? 0 : splitter->pieces;
}
