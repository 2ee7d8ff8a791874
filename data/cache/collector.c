#include "data/cache/collector.h"

enum { MOST_NOTICES = 5 };

static void seen_free(void *seen)
{
    pool_free(&((Seen *)seen)->pool);
}

void collector_begin(Pool *pool, Collector *collector, const char *path, int64_t vocabulary)
{
    collector->table = table_create(pool, path);
    store_attach_columns(&collector->store, collector->table, vocabulary);
    gallery_attach(pool, &collector->store.gallery, collector->table, collector->vision);
    pool_defer(pool, seen_free, &collector->seen);
}

static bool fault_report(Collector *collector, const Record *record, Text fault, Error *error)
{
    error_set(error, ERROR_INPUT, "%.*s", (int)fault.size, fault.bytes);
    record_blame(record, collector->files.items[record->file].name, error);
    if (record->fate == FATE_FATAL)
        return false;
    if (!collector->skips_bad)
        error_append(error, "; on_error: skip passes over such records");
    else if (collector->store.fates[FATE_BAD] < MOST_NOTICES)
        log_notice(collector->log, "skipping %s", error->message);
    collector->fate = FATE_BAD;
    return collector->skips_bad;
}

static bool piece_add(Collector *collector, const Record *record, Error *error)
{
    Store *store = &collector->store;
    collector->fate = record->fate;
    collector->characters += record->characters;
    if (record->fate >= FATE_BAD)
        return fault_report(collector, record, record_payload(record), error);
    if (record->fate != FATE_KEPT)
        return true;
    if (store->fates[FATE_KEPT] && record->is_conversation != (column_size(store->ends) > 0))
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
    column_append(store->ends, &(int64_t){column_size(store->tokens)}, 1);
    for (int64_t i = 0; i < record->tokens; i++)
        store->counted_tokens += counted[i];
    Text payload = record_payload(record);
    Text pixels = {(char *)counted + record->tokens, record->pixel_bytes};
    if (pixels.size)
        gallery_append(&store->gallery, (Tokens){(int32_t *)payload.bytes, record->tokens},
                       column_size(store->tokens) - record->tokens, pixels,
                       text_slice(payload, pixels.bytes + pixels.size - payload.bytes, payload.size));
}

static bool record_close(Collector *collector, const Record *record, Error *error)
{
    Store *store = &collector->store;
    Fate fate = collector->fate ? collector->fate : filters_judge_length(collector->filters, collector->characters);
    bool known = false;
    if (fate == FATE_KEPT && collector->filters->deduplicate &&
        !seen_add(&collector->seen, &record->digest, &known, error))
        return false;
    fate = known ? FATE_DUPLICATE : fate;
    if (fate != FATE_KEPT)
        column_truncate(store->tokens, collector->first_token);
    else if (record->is_conversation)
        conversation_keep(store, record);
    store->fates[fate]++;
    store->characters += fate == FATE_KEPT ? collector->characters : 0;
    collector->fate = FATE_KEPT;
    collector->first_token = column_size(store->tokens);
    collector->characters = 0;
    return true;
}

bool collector_add(Collector *collector, const Buffer *parcel, Error *error)
{
    for (const Record *record = NULL; (record = parcel_next(parcel, record));)
        if ((collector->fate == FATE_KEPT && !piece_add(collector, record, error)) ||
            (record->closes && !record_close(collector, record, error)))
            return false;
    return table_check(collector->table, error);
}

bool collector_finish(Collector *collector, Error *error)
{
    store_transfer_counts(&collector->store, collector->table);
    return table_finish(collector->table, error);
}
