#include "data/records/cutter.h"

#include "core/number.h"
#include "data/records/seams.h"
#include "data/records/stream.h"

enum { PIECE_BYTES = 256 * KIB };

struct Cutter {
    InputFiles files;
    const Filters *filters;
    const Tokenizer *tokenizer;
    Record next; /* what is known of it so far */
    Pool file_pool;
    TextStream *stream; /* NULL between files */
    Sha256 hash;        /* of a text file */
    Buffer text;
    int64_t used; /* of the text */
};

static Text held(const Cutter *cutter)
{
    return text_slice(buffer_text(&cutter->text), cutter->used, cutter->text.size);
}

/* Holds at least `bytes`, unless the file ends first. */
static bool text_want(Cutter *cutter, int64_t bytes, Error *error)
{
    while (held(cutter).size < bytes && !text_stream_ended(cutter->stream)) {
        Text rest = held(cutter);
        if (cutter->used)
            memmove(cutter->text.bytes, rest.bytes, (size_t)rest.size);
        cutter->text.size = rest.size;
        cutter->used = 0;
        if (!text_stream_read(cutter->stream, &cutter->text, error))
            return false;
    }
    return true;
}

static void file_leave(Cutter *cutter)
{
    if (cutter->hash.context)
        sha256_end(&cutter->hash);
    pool_free(&cutter->file_pool);
    cutter->hash = (Sha256){0};
    cutter->stream = NULL;
    cutter->text.size = cutter->used = 0;
    cutter->next.file++;
}

static bool file_enter(Cutter *cutter, Error *error)
{
    const InputFile *file = &cutter->files.items[cutter->next.file];
    cutter->next = (Record){cutter->next.file, file->is_jsonl, .opens = true, .closes = file->is_jsonl, .line = 1};
    if (cutter->filters->deduplicate && !file->is_jsonl)
        cutter->hash = sha256_begin();
    return text_stream_open(&cutter->file_pool, file, &cutter->stream, error);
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

static bool line_take(Cutter *cutter, Buffer *parcel, Error *error)
{
    const char *end = NULL;
    bool excess = false;
    for (int64_t searched = 0; !end; searched = held(cutter).size) {
        if (searched > RECORD_MOST_BYTES) {
            excess = true;
            cutter->used = cutter->text.size;
            searched = 0;
        }
        if (!text_want(cutter, searched + 1, error))
            return false;
        if (held(cutter).size == searched)
            break;
        end = memchr(held(cutter).bytes + searched, '\n', (size_t)(held(cutter).size - searched));
    }
    Text line = {held(cutter).bytes, end ? end - held(cutter).bytes : held(cutter).size};
    if (excess)
        excess_report(cutter, parcel, "this line");
    else if (line.size)
        parcel_append(parcel, cutter->next, line);
    cutter->used += line.size + 1;
    cutter->next.line++;
    if (!end)
        file_leave(cutter);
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
    *next = (Record){next->file, .line = next->line, seam.context_bytes, seam.context_tokens};
    cutter->used += seam.at - seam.context_bytes;
    if (closes)
        file_leave(cutter);
}

/* An expression must see a document whole. */
static bool piece_take(Cutter *cutter, Buffer *parcel, Error *error)
{
    bool whole = cutter->filters->include.count || cutter->filters->exclude.count;
    for (int64_t size = cutter->next.context_bytes + PIECE_BYTES; size <= RECORD_MOST_BYTES; size += PIECE_BYTES) {
        if (!text_want(cutter, size + SEAM_REACH, error))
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

static void cutter_free(void *object)
{
    Cutter *cutter = object;
    file_leave(cutter);
    free(cutter->text.bytes);
}

Cutter *cutter_create(Pool *pool, InputFiles files, const Reading *reading, const Tokenizer *tokenizer)
{
    Cutter *cutter = POOL_NEW(pool, Cutter, 1);
    *cutter = (Cutter){files, &reading->filters, tokenizer};
    buffer_extend(&cutter->text, 0);
    pool_defer(pool, cutter_free, cutter);
    return cutter;
}

bool cutter_fill(Cutter *cutter, Buffer *parcel, int64_t bytes, Error *error)
{
    while (parcel->size < bytes && cutter->next.file < cutter->files.count) {
        if (cutter->files.items[cutter->next.file].is_image)
            parcel_append(parcel, (Record){cutter->next.file++, .opens = true, .closes = true}, (Text){0});
        else if ((!cutter->stream && !file_enter(cutter, error)) ||
                 !(cutter->next.is_json ? line_take : piece_take)(cutter, parcel, error))
            return false;
    }
    return true;
}
