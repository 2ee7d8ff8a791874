/* Records, as preparation passes them around. A record is a row of some format, a text file or an image, and a long
 * file travels in pieces.
 *
 * A record buffer holds records one after another, each followed by its payload. That is at first its text. Once it is
 * encoded, it is its ids and a conversation's loss mask, pixels and label, or else an error message. */
#pragma once

#include "core/buffer.h"
#include "core/sha256.h"
#include "data/records/columns.h"
#include "data/records/filters.h"

enum { RECORD_MAX_BYTES = 256 * MIB }; /* in one piece */

typedef struct {
    int file; /* its index among the source's files */
    bool is_json, is_first_piece, is_last_piece;
    bool is_csv; /* it is a row of a CSV or TSV file */
    bool is_conversation;
    bool has_plain_prompt; /* its prompt is a string, which goes through no chat template */
    RecordForm form;
    uint32_t columns; /* as column_mapping_bits gives them */
    FilterResult result;
    int64_t line, row;                     /* from 1, or 0 where they do not apply, as for an image's file */
    int64_t context_bytes, context_tokens; /* the start of its text that repeats the piece before */
    int64_t characters, tokens, pixel_bytes;
    Digest digest; /* for deduplication: of the whole record, in its last piece */
    int64_t size;  /* of the payload */
} Record;

static inline Text record_payload(const Record *record)
{
    return (Text){(char *)(record + 1), record->size};
}

/* Puts the record's file, line and row before an error's message. */
static inline void record_prefix_error(const Record *record, const char *file_name, Error *error)
{
    if (record->row)
        error_prefix(error, "row %lld: ", (long long)record->row);
    if (record->line)
        error_prefix(error, "%s:%lld: ", file_name, (long long)record->line);
    else if (record->row)
        error_prefix(error, "%s: ", file_name);
}

/* The bytes that a record takes in a buffer, with its payload. */
static inline int64_t record_bytes(const Record *record)
{
    return (int64_t)sizeof *record + round_up(record->size, _Alignof(Record));
}

/* Appends a record with a payload of `size` bytes, which the caller fills. Returns the record in the buffer. */
static inline Record *record_buffer_extend(Buffer *records, Record record, int64_t size)
{
    record.size = size;
    Record *appended = buffer_extend(records, record_bytes(&record));
    *appended = record;
    return appended;
}

static inline void record_buffer_append(Buffer *records, Record record, Text payload)
{
    const Record *appended = record_buffer_extend(records, record, payload.size);
    if (payload.size)
        memcpy(record_payload(appended).bytes, payload.bytes, (size_t)payload.size);
}

/* Returns NULL if the buffer is empty. */
static inline const Record *record_buffer_first(const Buffer *records)
{
    return records->size ? (const Record *)records->bytes : NULL;
}

/* Returns NULL after the last record. */
static inline const Record *record_buffer_next(const Buffer *records, const Record *record)
{
    const char *next = (const char *)record + record_bytes(record);
    return next < records->bytes + records->size ? (const Record *)next : NULL;
}
