/* Renames a record's columns by the source's mapping. */
#include "data/records/columns.h"

#include <string.h>

#include "core/config/json.h"

#define NAMED(column, key) [column] = {key, FIELD_STRING, offsetof(ColumnMapping, names[column])}

const Field column_fields[] = {
    NAMED(COLUMN_TEXT, "text"),
    NAMED(COLUMN_MESSAGES, "messages"),
    NAMED(COLUMN_CONVERSATIONS, "conversations"),
    NAMED(COLUMN_PROMPT, "prompt"),
    NAMED(COLUMN_COMPLETION, "completion"),
    NAMED(COLUMN_INSTRUCTION, "instruction"),
    NAMED(COLUMN_INPUT, "input"),
    NAMED(COLUMN_OUTPUT, "output"),
    NAMED(COLUMN_SYSTEM, "system"),
    NAMED(COLUMN_HISTORY, "history"),
    NAMED(COLUMN_TOOLS, "tools"),
    NAMED(COLUMN_TEMPLATE_KWARGS, "chat_template_kwargs"),
    NAMED(COLUMN_IMAGES, "images"),
    NAMED(COLUMN_LABEL, "label"),
    NAMED(COLUMN_WEIGHT, "weight"),
    NAMED(COLUMN_LOSS_WEIGHT, "loss_weight"),
    NAMED(COLUMN_LOSS_MASK, "loss_mask"),
    NAMED(COLUMN_LOSS, "loss"),
    NAMED(COLUMN_TRAIN, "train"),
    NAMED(COLUMN_MASK, "mask"),
    NAMED(COLUMN_CHOSEN, "chosen"),
    NAMED(COLUMN_REJECTED, "rejected"),
    NAMED(COLUMN_ANSWER, "answer"),
    NAMED(COLUMN_ROLE, "role"),
    NAMED(COLUMN_CONTENT, "content"),
    [COLUMN_COUNT] = {0},
};

const char *const form_names[FORM_COUNT] = {"text",   "messages",   "sharegpt", "alpaca", "prompt_completion",
                                            "labels", "preference", "prompt"};

const char *column_mapping_name(const ColumnMapping *columns, ColumnId column)
{
    if (columns->names[column])
        return columns->names[column];
    for (int other = 0; column < COLUMN_ANSWER && other < COLUMN_ROLE; other++)
        if (columns->names[other] && strcmp(columns->names[other], column_fields[column].key) == 0)
            return "";
    return column_fields[column].key;
}

uint32_t column_mapping_bits(const ColumnMapping *columns, const json_t *record)
{
    _Static_assert(COLUMN_ROLE <= 32, "each has a bit");
    uint32_t bits = 0;
    for (ColumnId column = 0; column < COLUMN_ROLE; column++) {
        const char *name = columns->names[column];
        if (name && name[0] && (!record || json_object_get(record, name)))
            bits |= 1u << column;
    }
    return bits;
}

json_t *column_mapping_apply(Pool *pool, const ColumnMapping *columns, json_t *record)
{
    json_t *renamed = record;
    for (ColumnId column = 0; column < COLUMN_ROLE; column++) {
        const char *ours = column_fields[column].key;
        const char *theirs = column_mapping_name(columns, column);
        if (theirs == ours)
            continue;
        if (renamed == record)
            renamed = json_own(pool, json_copy(record));
        json_t *value = theirs[0] ? json_object_get(record, theirs) : NULL;
        if (value)
            json_object_set(renamed, ours, value);
        else
            json_object_del(renamed, ours);
    }
    return renamed;
}
