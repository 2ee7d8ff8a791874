/* What preparation passes around. A record is a row of some format, a text file or an image, and a long file travels in
 * pieces. A parcel holds records one after another, each followed by its payload: first its text, and once it is
 * encoded its ids and a conversation's flags, pixels and label, or else a message. */
#pragma once

#include "core/buffer.h"
#include "core/sha256.h"
#include "data/records/columns.h"
#include "data/records/filters.h"

enum { RECORD_MAX_BYTES = 256 * MIB }; /* in one piece */

typedef struct {
    int file;
    bool is_json, is_first_piece, is_last_piece; /* the first piece opens a record, and the last closes it */
    bool is_csv;                                 /* it is a row of a spreadsheet */
    bool is_conversation;
    RecordForm form;
    uint32_t columns; /* as column_mapping_bits gives them */
    FilterResult result;
    int64_t line, row;                     /* from 1, or 0 where they do not apply, as for an image's file */
    int64_t context_bytes, context_tokens; /* at the start of its text, but part of the piece before */
    int64_t characters, tokens, pixel_bytes;
    Digest digest; /* of the whole record, in its last piece, where duplicates are dropped */
    int64_t size;  /* of the payload */
} Record;

static inline Text record_payload(const Record *record)
{
    return (Text){(char *)(record + 1), record->size};
}

/* Puts the record's place before an error. */
static inline void record_prefix_error(const Record *record, const char *file_name, Error *error)
{
    if (record->row)
        error_prefix(error, "row %lld: ", (long long)record->row);
    if (record->line)
        error_prefix(error, "%s:%lld: ", file_name, (long long)record->line);
    else if (record->row)
        error_prefix(error, "%s: ", file_name);
}

static inline int64_t record_bytes(const Record *record)
{
    return (int64_t)sizeof *record + round_up(record->size, _Alignof(Record));
}

/* Appends a record, and gives the room for its payload. */
static inline char *record_buffer_extend(Buffer *parcel, Record record, int64_t size)
{
    record.size = size;
    Record *added = buffer_extend(parcel, record_bytes(&record));
    *added = record;
    return (char *)(added + 1);
}

static inline void record_buffer_append(Buffer *parcel, Record record, Text payload)
{
    char *room = record_buffer_extend(parcel, record, payload.size);
    if (payload.size)
        memcpy(room, payload.bytes, (size_t)payload.size);
}

/* The record after `record`, or with NULL the first. NULL after the last. */
static inline const Record *record_buffer_next(const Buffer *parcel, const Record *record)
{
    int64_t at = record ? (const char *)record - parcel->bytes + record_bytes(record) : 0;
    return at < parcel->size ? (const Record *)(parcel->bytes + at) : NULL;
}
