#include "data/cache/cache_writer.h"

enum { MAX_NOTICES = 5, MAX_RECORDS_AFTER = 1000, MAX_BYTES_AFTER = 16 * MIB };

/* As a store's column holds it. */
enum { KEY_VALUES = sizeof(RecordKey) / sizeof(int64_t) };

static void seen_free(void *seen)
{
    pool_free(&((DedupSet *)seen)->pool);
}

void cache_writer_begin(Pool *pool, CacheWriter *collector, TableFile file, int64_t vocabulary)
{
    collector->table = table_create(pool, file);
    token_cache_attach(pool, &collector->cache, collector->table, vocabulary, collector->vision);
    pool_defer(pool, seen_free, &collector->seen_keys);
    pool_defer(pool, seen_free, &collector->validation_keys);
}

bool cache_writer_exclude_validation(CacheWriter *collector, const TokenCache *validation, Error *error)
{
    RecordKey keys[KIB];
    int64_t size = column_size(validation->record_keys);
    for (int64_t first = 0; first < size; first += KIB * KEY_VALUES) {
        Range values = range_chunk(size, first, KIB * KEY_VALUES);
        bool known = false;
        if (!column_read(validation->record_keys, values, keys, error))
            return false;
        for (int64_t i = 0; i < values.count / KEY_VALUES; i++)
            if (!dedup_set_add(&collector->validation_keys, keys[i], &known, error))
                return false;
    }
    return true;
}

/* Gives the first bad record's error. Skipping is advised only where it would leave most of the records. */
static bool fault_conclude(const CacheWriter *collector, Error *error)
{
    const int64_t *fates = collector->cache.result_counts;
    *error = collector->first_error;
    if (fates[RECORD_BAD] && fates[RECORD_KEPT] >= fates[RECORD_BAD])
        error_append(error, "; on_error: skip passes over such records");
    return false;
}

static bool fault_report(CacheWriter *collector, const Record *record, Text fault, Error *error)
{
    error_set(error, ERROR_INPUT, "%.*s", (int)fault.size, fault.bytes);
    record_prefix_error(record, collector->files.items[record->file].name, error);
    /* Skipping one of the other kind would lose all of that kind, so it is allowed but not advised. */
    if (record->result == RECORD_FATAL || (record->result == RECORD_KEPT && !collector->skips_bad)) {
        *error = collector->first_error.kind ? collector->first_error : *error;
        return false;
    }
    if (!collector->skips_bad && !collector->first_error.kind)
        collector->first_error = *error;
    if (collector->skips_bad && collector->cache.result_counts[RECORD_BAD] < MAX_NOTICES)
        log_notice(collector->log, "skipping %s", error->message);
    collector->result = RECORD_BAD;
    return true;
}

static bool piece_add(CacheWriter *collector, const Record *record, Error *error)
{
    TokenCache *store = &collector->cache;
    collector->result = record->result;
    collector->characters += record->characters;
    collector->columns_met |= record->columns;
    if (record->result >= RECORD_BAD)
        return fault_report(collector, record, record_payload(record), error);
    if (record->result != RECORD_KEPT)
        return true;
    if (store->result_counts[RECORD_KEPT] && record->is_conversation != token_cache_has_conversations(store))
        return fault_report(collector, record,
                            text_of(record->is_conversation
                                        ? "this is a conversation among documents; give each kind its own source"
                                        : "this is a document among conversations; give each kind its own source"),
                            error);
    column_append(store->tokens, record_payload(record).bytes, record->tokens);
    return true;
}

static void conversation_keep(TokenCache *store, const Record *record)
{
    const char *counted = record_payload(record).bytes + record->tokens * (int64_t)sizeof(int32_t);
    column_append(store->loss_mask, counted, record->tokens);
    for (int64_t i = 0; i < record->tokens; i++)
        store->trained_tokens += counted[i];
    Text payload = record_payload(record);
    Text pixels = {(char *)counted + record->tokens, record->pixel_bytes};
    if (pixels.size)
        image_cache_append(&store->images, (Tokens){(int32_t *)payload.bytes, record->tokens},
                           column_size(store->tokens) - record->tokens, pixels,
                           text_slice(payload, pixels.bytes + pixels.size - payload.bytes, payload.size));
}

/* For a record that the other filters have kept. */
static bool duplicate_judge(CacheWriter *collector, const Record *record, FilterResult *fate, Error *error)
{
    RecordKey key = record_key(&record->digest);
    bool is_held_out = false;
    bool known = false;
    if (!dedup_set_contains(&collector->validation_keys, key, &is_held_out, error) ||
        (!is_held_out && !dedup_set_add(&collector->seen_keys, key, &known, error)))
        return false;
    *fate = is_held_out ? RECORD_IN_VALIDATION : known ? RECORD_DUPLICATE : RECORD_KEPT;
    if (*fate == RECORD_KEPT)
        column_append(collector->cache.record_keys, &key, KEY_VALUES);
    return true;
}

static bool record_close(CacheWriter *collector, const Record *record, Error *error)
{
    TokenCache *store = &collector->cache;
    FilterResult fate =
        collector->result ? collector->result : filters_check_length(collector->filters, collector->characters);
    if (fate == RECORD_KEPT && collector->filters->deduplicate && !duplicate_judge(collector, record, &fate, error))
        return false;
    if (fate == RECORD_KEPT)
        token_cache_end_record(store);
    else
        column_truncate(store->tokens, collector->first_token);
    if (fate == RECORD_KEPT && record->is_conversation)
        conversation_keep(store, record);
    store->result_counts[fate]++;
    store->form_counts[record->form] += fate == RECORD_KEPT;
    store->characters += fate == RECORD_KEPT ? collector->characters : 0;
    collector->result = RECORD_KEPT;
    collector->first_token = column_size(store->tokens);
    collector->characters = 0;
    return true;
}

bool cache_writer_add(CacheWriter *collector, const Buffer *parcel, Error *error)
{
    for (const Record *record = NULL; (record = record_buffer_next(parcel, record));) {
        if ((collector->result == RECORD_KEPT && !piece_add(collector, record, error)) ||
            (record->is_last_piece && !record_close(collector, record, error)))
            return false;
        if (!collector->first_error.kind)
            continue;
        collector->records_after++;
        collector->bytes_after += record->size;
        if (collector->records_after > MAX_RECORDS_AFTER || collector->bytes_after > MAX_BYTES_AFTER)
            return fault_conclude(collector, error);
    }
    return table_check(collector->table, error);
}

/* A record may lack a column such as `input`, so a misspelt name shows only once all have been read. */
static bool columns_check(const CacheWriter *collector, Error *error)
{
    const ColumnMapping *columns = collector->columns;
    uint32_t missing = columns ? column_mapping_bits(columns, NULL) & ~collector->columns_met : 0;
    if (!missing || !collector->cache.result_counts[RECORD_KEPT])
        return true;
    int column = __builtin_ctz(missing);
    return FAIL_INPUT(error, "no record has '%s'; correct the source's columns.%s, or remove it",
                      columns->names[column], column_fields[column].key);
}

bool cache_writer_finish(CacheWriter *collector, const Error *read_error, Error *error)
{
    if (read_error) {
        *error = collector->first_error.kind ? collector->first_error : *read_error;
        return false;
    }
    if (collector->first_error.kind)
        return fault_conclude(collector, error);
    token_cache_transfer_counts(&collector->cache, collector->table);
    return columns_check(collector, error) && table_finish(collector->table, error);
}
