/* Joins the pieces of each record, applies the filters that need it whole, and keeps it or takes it back. */
#include "data/cache/cache_writer.h"

enum { MAX_NOTICES = 5, MAX_RECORDS_AFTER = 1000, MAX_BYTES_AFTER = 16 * MIB };

/* The 64-bit values that a record's key takes in its column. */
enum { KEY_VALUES = sizeof(RecordKey) / sizeof(int64_t) };

static void dedup_set_free(void *set)
{
    pool_free(&((DedupSet *)set)->pool);
}

void cache_writer_begin(Pool *pool, CacheWriter *writer, TableFile file, int64_t vocab_size)
{
    writer->table = table_create(pool, file);
    token_cache_attach(pool, &writer->cache, writer->table, vocab_size, writer->vision);
    pool_defer(pool, dedup_set_free, &writer->seen_keys);
    pool_defer(pool, dedup_set_free, &writer->validation_keys);
}

bool cache_writer_exclude_validation(CacheWriter *writer, const TokenCache *validation, Error *error)
{
    RecordKey keys[KIB];
    int64_t size = column_size(validation->record_keys);
    for (int64_t first = 0; first < size; first += KIB * KEY_VALUES) {
        Range values = range_chunk(size, first, KIB * KEY_VALUES);
        bool is_duplicate = false;
        if (!column_read(validation->record_keys, values, keys, error))
            return false;
        for (int64_t i = 0; i < values.count / KEY_VALUES; i++)
            if (!dedup_set_add(&writer->validation_keys, keys[i], &is_duplicate, error))
                return false;
    }
    return true;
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
    if (record->result == RECORD_FATAL || (is_other_kind && !writer->skips_bad)) {
        if (writer->first_error.kind)
            *error = writer->first_error;
        return false;
    }
    if (!writer->skips_bad && !writer->first_error.kind)
        writer->first_error = *error;
    if (writer->skips_bad && writer->cache.result_counts[RECORD_BAD] < MAX_NOTICES)
        log_notice(writer->log, "skipping %s", error->message);
    writer->result = RECORD_BAD;
    return true;
}

static bool piece_add(CacheWriter *writer, const Record *record, Error *error)
{
    TokenCache *cache = &writer->cache;
    writer->result = record->result;
    writer->characters += record->characters;
    writer->columns_seen |= record->columns;
    if (record->result >= RECORD_BAD)
        return bad_record_report(writer, record, record_payload(record), error);
    if (record->result != RECORD_KEPT)
        return true;
    if (cache->result_counts[RECORD_KEPT] && record->is_conversation != token_cache_has_conversations(cache))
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

/* Deduplicates a record that the other filters have kept. `*result` changes only if it is dropped. */
static bool duplicate_check(CacheWriter *writer, const Record *record, FilterResult *result, Error *error)
{
    RecordKey key = record_key(&record->digest);
    bool in_validation = false;
    if (!dedup_set_contains(&writer->validation_keys, key, &in_validation, error))
        return false;
    if (in_validation) {
        *result = RECORD_IN_VALIDATION;
        return true;
    }
    bool is_duplicate = false;
    if (!dedup_set_add(&writer->seen_keys, key, &is_duplicate, error))
        return false;
    if (is_duplicate)
        *result = RECORD_DUPLICATE;
    else
        column_append(writer->cache.record_keys, &key, KEY_VALUES);
    return true;
}

static bool record_finish(CacheWriter *writer, const Record *record, Error *error)
{
    TokenCache *cache = &writer->cache;
    FilterResult result = writer->result;
    if (result == RECORD_KEPT)
        result = filters_check_length(writer->filters, writer->characters);
    if (result == RECORD_KEPT && writer->filters->deduplicate && !duplicate_check(writer, record, &result, error))
        return false;
    if (result == RECORD_KEPT) {
        token_cache_end_record(cache);
        if (record->is_conversation)
            conversation_keep(cache, record);
        cache->form_counts[record->form]++;
        cache->characters += writer->characters;
    } else {
        column_truncate(cache->tokens, writer->first_token);
    }
    cache->result_counts[result]++;
    writer->result = RECORD_KEPT;
    writer->first_token = column_size(cache->tokens);
    writer->characters = 0;
    return true;
}

bool cache_writer_add(CacheWriter *writer, const Buffer *records, Error *error)
{
    for (const Record *record = record_buffer_first(records); record; record = record_buffer_next(records, record)) {
        if ((writer->result == RECORD_KEPT && !piece_add(writer, record, error)) ||
            (record->is_last_piece && !record_finish(writer, record, error)))
            return false;
        if (!writer->first_error.kind)
            continue;
        writer->records_after++;
        writer->bytes_after += record->size;
        if (writer->records_after > MAX_RECORDS_AFTER || writer->bytes_after > MAX_BYTES_AFTER)
            return first_error_report(writer, error);
    }
    return table_check(writer->table, error);
}

/* A record may lack a column such as `input`, so a misspelt name shows only once all have been read. */
static bool columns_check(const CacheWriter *writer, Error *error)
{
    const ColumnMapping *columns = writer->columns;
    uint32_t missing = columns ? column_mapping_bits(columns, NULL) & ~writer->columns_seen : 0;
    if (!missing || !writer->cache.result_counts[RECORD_KEPT])
        return true;
    int column = __builtin_ctz(missing);
    return FAIL_INPUT(error, "no record has '%s'; correct the source's columns.%s, or remove it",
                      columns->names[column], column_fields[column].key);
}

bool cache_writer_finish(CacheWriter *writer, const Error *read_error, Error *error)
{
    if (read_error) {
        *error = writer->first_error.kind ? writer->first_error : *read_error;
        return false;
    }
    if (writer->first_error.kind)
        return first_error_report(writer, error);
    token_cache_transfer_counts(&writer->cache, writer->table);
    return columns_check(writer, error) && table_finish(writer->table, error);
}
