#include "data/cache/collector.h"

enum { MOST_NOTICES = 5, MOST_RECORDS_AFTER = 1000, MOST_BYTES_AFTER = 16 * MIB };

/* As a store's column holds it. */
enum { KEY_VALUES = sizeof(RecordKey) / sizeof(int64_t) };

static void seen_free(void *seen)
{
    pool_free(&((Seen *)seen)->pool);
}

void collector_begin(Pool *pool, Collector *collector, TableFile file, int64_t vocabulary)
{
    collector->table = table_create(pool, file);
    store_attach(pool, &collector->store, collector->table, vocabulary, collector->vision);
    pool_defer(pool, seen_free, &collector->seen);
    pool_defer(pool, seen_free, &collector->held_out);
}

bool collector_hold_out(Collector *collector, const Store *validation, Error *error)
{
    RecordKey keys[KIB];
    int64_t size = column_size(validation->keys);
    for (int64_t first = 0; first < size; first += KIB * KEY_VALUES) {
        Range values = range_piece(size, first, KIB * KEY_VALUES);
        bool known = false;
        if (!column_read(validation->keys, values, keys, error))
            return false;
        for (int64_t i = 0; i < values.count / KEY_VALUES; i++)
            if (!seen_add(&collector->held_out, keys[i], &known, error))
                return false;
    }
    return true;
}

/* Gives the first bad record's error. Skipping is advised only where it would leave most of the records. */
static bool fault_conclude(const Collector *collector, Error *error)
{
    const int64_t *fates = collector->store.fates;
    *error = collector->fault;
    if (fates[FATE_BAD] && fates[FATE_KEPT] >= fates[FATE_BAD])
        error_append(error, "; on_error: skip passes over such records");
    return false;
}

static bool fault_report(Collector *collector, const Record *record, Text fault, Error *error)
{
    error_set(error, ERROR_INPUT, "%.*s", (int)fault.size, fault.bytes);
    record_blame(record, collector->files.items[record->file].name, error);
    /* Skipping one of the other kind would lose all of that kind, so it is allowed but not advised. */
    if (record->fate == FATE_FATAL || (record->fate == FATE_KEPT && !collector->skips_bad)) {
        *error = collector->fault.kind ? collector->fault : *error;
        return false;
    }
    if (!collector->skips_bad && !collector->fault.kind)
        collector->fault = *error;
    if (collector->skips_bad && collector->store.fates[FATE_BAD] < MOST_NOTICES)
        log_notice(collector->log, "skipping %s", error->message);
    collector->fate = FATE_BAD;
    return true;
}

static bool piece_add(Collector *collector, const Record *record, Error *error)
{
    Store *store = &collector->store;
    collector->fate = record->fate;
    collector->characters += record->characters;
    collector->columns_met |= record->columns;
    if (record->fate >= FATE_BAD)
        return fault_report(collector, record, record_payload(record), error);
    if (record->fate != FATE_KEPT)
        return true;
    if (store->fates[FATE_KEPT] && record->is_conversation != store_holds_conversations(store))
        return fault_report(collector, record,
                            text_of(record->is_conversation
                                        ? "this is a conversation among documents; give each kind its own source"
                                        : "this is a document among conversations; give each kind its own source"),
                            error);
    column_append(store->tokens, record_payload(record).bytes, record->tokens);
    return true;
}

static void conversation_keep(Store *store, const Record *record)
{
    const char *counted = record_payload(record).bytes + record->tokens * (int64_t)sizeof(int32_t);
    column_append(store->counted, counted, record->tokens);
    for (int64_t i = 0; i < record->tokens; i++)
        store->counted_tokens += counted[i];
    Text payload = record_payload(record);
    Text pixels = {(char *)counted + record->tokens, record->pixel_bytes};
    if (pixels.size)
        gallery_append(&store->gallery, (Tokens){(int32_t *)payload.bytes, record->tokens},
                       column_size(store->tokens) - record->tokens, pixels,
                       text_slice(payload, pixels.bytes + pixels.size - payload.bytes, payload.size));
}

/* For a record that the other filters have kept. */
static bool duplicate_judge(Collector *collector, const Record *record, Fate *fate, Error *error)
{
    RecordKey key = record_key(&record->digest);
    bool is_held_out = false;
    bool known = false;
    if (!seen_has(&collector->held_out, key, &is_held_out, error) ||
        (!is_held_out && !seen_add(&collector->seen, key, &known, error)))
        return false;
    *fate = is_held_out ? FATE_HELD_OUT : known ? FATE_DUPLICATE : FATE_KEPT;
    if (*fate == FATE_KEPT)
        column_append(collector->store.keys, &key, KEY_VALUES);
    return true;
}

static bool record_close(Collector *collector, const Record *record, Error *error)
{
    Store *store = &collector->store;
    Fate fate = collector->fate ? collector->fate : filters_judge_length(collector->filters, collector->characters);
    if (fate == FATE_KEPT && collector->filters->deduplicate && !duplicate_judge(collector, record, &fate, error))
        return false;
    if (fate == FATE_KEPT)
        store_end_record(store);
    else
        column_truncate(store->tokens, collector->first_token);
    if (fate == FATE_KEPT && record->is_conversation)
        conversation_keep(store, record);
    store->fates[fate]++;
    store->forms[record->form] += fate == FATE_KEPT;
    store->characters += fate == FATE_KEPT ? collector->characters : 0;
    collector->fate = FATE_KEPT;
    collector->first_token = column_size(store->tokens);
    collector->characters = 0;
    return true;
}

bool collector_add(Collector *collector, const Buffer *parcel, Error *error)
{
    for (const Record *record = NULL; (record = parcel_next(parcel, record));) {
        if ((collector->fate == FATE_KEPT && !piece_add(collector, record, error)) ||
            (record->closes && !record_close(collector, record, error)))
            return false;
        if (!collector->fault.kind)
            continue;
        collector->records_after++;
        collector->bytes_after += record->size;
        if (collector->records_after > MOST_RECORDS_AFTER || collector->bytes_after > MOST_BYTES_AFTER)
            return fault_conclude(collector, error);
    }
    return table_check(collector->table, error);
}

/* A record may lack a column such as `input`, so a misspelt name shows only once all have been read. */
static bool columns_check(const Collector *collector, Error *error)
{
    const Columns *columns = collector->columns;
    uint32_t missing = columns ? columns_named(columns, NULL) & ~collector->columns_met : 0;
    if (!missing || !collector->store.fates[FATE_KEPT])
        return true;
    int column = __builtin_ctz(missing);
    return FAIL_INPUT(error, "no record has '%s'; correct the source's columns.%s, or remove it",
                      columns->names[column], column_fields[column].key);
}

bool collector_finish(Collector *collector, const Error *read_error, Error *error)
{
    if (read_error) {
        *error = collector->fault.kind ? collector->fault : *read_error;
        return false;
    }
    if (collector->fault.kind)
        return fault_conclude(collector, error);
    store_transfer_counts(&collector->store, collector->table);
    return columns_check(collector, error) && table_finish(collector->table, error);
}
