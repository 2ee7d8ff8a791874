/* Joins the pieces of each record, applies the filters that need it whole, and keeps it or takes it back. */
#include "data/cache/cache_writer.h"

#include "data/cache/deduplication.h"

enum { MAX_NOTICES = 5, MAX_RECORDS_AFTER = 1000, MAX_BYTES_AFTER = 16 * MIB };

void cache_writer_begin(Pool *pool, CacheWriter *writer, TableFile file, int64_t vocab_size)
{
    writer->table = table_create(pool, file);
    token_cache_attach(pool, &writer->cache, writer->table, vocab_size, writer->vision);
}

/* Gives the first bad record's error. Skipping is advised only where it would leave most of the records. */
static bool first_error_report(const CacheWriter *writer, Error *error)
{
    const int64_t *counts = writer->cache.result_counts;
    *error = writer->first_error;
    if (counts[RECORD_BAD] && counts[RECORD_KEPT] >= counts[RECORD_BAD])
        error_append(error, "; on_error: skip passes over such records");
    return false;
}

/* Returns false if the record ends the preparation at once. Otherwise it is dropped, at least for now. */
static bool bad_record_report(CacheWriter *writer, const Record *record, Text message, Error *error)
{
    error_set(error, ERROR_INPUT, "%.*s", (int)message.size, message.bytes);
    record_prefix_error(record, writer->files.items[record->file].name, error);
    /* Such a record is sound, but a conversation among documents or the reverse. Skipping it would lose all of its
     * kind, so that is allowed but not advised. */
    bool is_other_kind = record->result == RECORD_KEPT;
    bool skips_bad = writer->options->on_error == ON_ERROR_SKIP;
    if (record->result == RECORD_FATAL || (is_other_kind && !skips_bad)) {
        if (writer->first_error.kind)
            *error = writer->first_error;
        return false;
    }
    if (!skips_bad && !writer->first_error.kind)
        writer->first_error = *error;
    if (skips_bad && *writer->notices < MAX_NOTICES) {
        log_notice(writer->log, "skipping %s", error->message);
        ++*writer->notices;
    }
    writer->result = RECORD_BAD;
    return true;
}

static bool piece_add(CacheWriter *writer, const Record *record, Error *error)
{
    TokenCache *cache = &writer->cache;
    writer->result = record->result;
    writer->characters += record->characters;
    cache->columns_seen |= record->columns;
    if (record->result >= RECORD_BAD)
        return bad_record_report(writer, record, record_payload(record), error);
    if (record->result != RECORD_KEPT)
        return true;
    if (writer->kind != KIND_ANY && record->is_conversation != (writer->kind == KIND_CONVERSATIONS))
        return bad_record_report(writer, record,
                                 text_of(record->is_conversation
                                             ? "this is a conversation among documents; give each kind its own source"
                                             : "this is a document among conversations; give each kind its own source"),
                                 error);
    column_append(cache->tokens, record_payload(record).bytes, record->tokens);
    return true;
}

/* Appends what follows a conversation's ids in its payload: its loss mask, and any pixels and label. */
static void conversation_keep(TokenCache *cache, const Record *record)
{
    Text payload = record_payload(record);
    int64_t mask_offset = record->tokens * (int64_t)sizeof(int32_t);
    int64_t pixels_offset = mask_offset + record->tokens;
    int64_t label_offset = pixels_offset + record->pixel_bytes;
    const char *loss_mask = payload.bytes + mask_offset;
    column_append(cache->loss_mask, loss_mask, record->tokens);
    for (int64_t i = 0; i < record->tokens; i++)
        cache->trained_tokens += loss_mask[i];
    if (!record->pixel_bytes)
        return;
    Tokens tokens = {(int32_t *)payload.bytes, record->tokens};
    int64_t first_token = column_size(cache->tokens) - record->tokens;
    image_cache_append(&cache->images, tokens, first_token, text_slice(payload, pixels_offset, label_offset),
                       text_from(payload, label_offset));
}

/* Keeps what data/cache/deduplicated_cache.h needs to find a duplicate, and to drop it. */
static void key_keep(CacheWriter *writer, const Record *record)
{
    RecordKey key = record_key(&record->digest);
    column_append(writer->cache.record_keys, &key, KEY_VALUES);
    column_append(writer->cache.record_facts, &(int64_t){writer->characters * FACTS_FORMS + record->form}, 1);
}

static void record_finish(CacheWriter *writer, const Record *record)
{
    TokenCache *cache = &writer->cache;
    FilterResult result = writer->result;
    if (result == RECORD_KEPT)
        result = filters_check_length(&writer->options->filters, writer->characters);
    if (result == RECORD_KEPT) {
        writer->kind = record->is_conversation ? KIND_CONVERSATIONS : KIND_DOCUMENTS;
        token_cache_end_record(cache, column_size(cache->tokens));
        if (writer->options->filters.deduplicate)
            key_keep(writer, record);
        if (record->is_conversation)
            conversation_keep(cache, record);
        cache->form_counts[record->form]++;
        cache->plain_prompts += record->has_plain_prompt;
        cache->characters += writer->characters;
    } else {
        column_truncate(cache->tokens, writer->first_token);
    }
    cache->result_counts[result]++;
    writer->result = RECORD_KEPT;
    writer->first_token = column_size(cache->tokens);
    writer->characters = 0;
}

bool cache_writer_add(CacheWriter *writer, const Buffer *records, Error *error)
{
    for (const Record *record = record_buffer_first(records); record; record = record_buffer_next(records, record)) {
        if (writer->result == RECORD_KEPT && !piece_add(writer, record, error))
            return false;
        if (record->is_last_piece)
            record_finish(writer, record);
        if (!writer->first_error.kind)
            continue;
        writer->records_after++;
        writer->bytes_after += record->size;
        if (writer->records_after > MAX_RECORDS_AFTER || writer->bytes_after > MAX_BYTES_AFTER)
            return first_error_report(writer, error);
    }
    return table_check(writer->table, error);
}

bool cache_writer_finish(CacheWriter *writer, const Error *read_error, Error *error)
{
    if (read_error) {
        *error = writer->first_error.kind ? writer->first_error : *read_error;
        return false;
    }
    if (writer->first_error.kind)
        return first_error_report(writer, error);
    writer->cache.characters += writer->characters; /* of a text that goes on in the next segment */
    token_cache_transfer_counts(&writer->cache, writer->table);
    return table_finish(writer->table, error);
}
