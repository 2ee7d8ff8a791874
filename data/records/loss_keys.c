/* The spellings that fine-tuning tools have for "train on this message", and their values. */
#include "data/records/loss_keys.h"

#include <string.h>

#include "core/number.h"

typedef enum { KEY_ABSENT, KEY_TRUE, KEY_FALSE, KEY_OTHER } KeyValue;

/* Takes booleans and the numbers 0 and 1, also as strings, since a CSV file's cells are strings. */
static KeyValue key_value_parse(const json_t *value)
{
    const char *text = json_string_value(value);
    double number = json_number_value(value);
    if (!value || json_is_null(value) || (text && !text[0]))
        return KEY_ABSENT;
    if (json_is_true(value) || (text && strcasecmp(text, "true") == 0))
        return KEY_TRUE;
    if (json_is_false(value) || (text && strcasecmp(text, "false") == 0))
        return KEY_FALSE;
    if (text ? !number_parse_real(text, &number) : !json_is_number(value))
        return KEY_OTHER;
    if (number == 0)
        return KEY_FALSE;
    return number == 1 ? KEY_TRUE : KEY_OTHER;
}

bool loss_keys_read_message(const json_t *message, size_t index, TrainFlag *flag, Error *error)
{
    static const struct {
        const char *key;
        TrainFlag if_true; /* unset where tools disagree on the meaning, or mean something finer than a turn */
    } keys[] = {
        {"weight", TRAIN_FLAG_ON},   {"loss_weight", TRAIN_FLAG_ON}, {"loss_scale", TRAIN_FLAG_ON},
        {"loss", TRAIN_FLAG_ON},     {"loss_mask", TRAIN_FLAG_ON},   {"step_loss_mask", TRAIN_FLAG_ON},
        {"train", TRAIN_FLAG_ON},    {"training", TRAIN_FLAG_ON},    {"trainable", TRAIN_FLAG_ON},
        {"masked", TRAIN_FLAG_OFF},  {"mask", TRAIN_FLAG_UNSET},     {"train_detail", TRAIN_FLAG_UNSET},
        {"label", TRAIN_FLAG_UNSET},
    };
    const char *earlier_key = NULL;
    *flag = TRAIN_FLAG_UNSET;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *key = keys[i].key;
        const json_t *value = json_object_get(message, key);
        KeyValue parsed = key_value_parse(value);
        /* A label of any other kind is a note, such as a topic. */
        if (parsed == KEY_ABSENT || (strcmp(key, "label") == 0 && parsed == KEY_OTHER))
            continue;
        if (keys[i].if_true == TRAIN_FLAG_UNSET)
            return FAIL_INPUT(
                error, "messages[%zu].%s cannot be obeyed; in its place, give a turn that must not count \"weight\": 0",
                index, key);
        if (parsed == KEY_OTHER)
            return FAIL_INPUT(error, "messages[%zu].%s must be 0 or 1, since a turn counts in full or not at all",
                              index, key);
        bool trains = (parsed == KEY_TRUE) == (keys[i].if_true == TRAIN_FLAG_ON);
        TrainFlag asked = trains ? TRAIN_FLAG_ON : TRAIN_FLAG_OFF;
        if (earlier_key && asked != *flag)
            return FAIL_INPUT(error, "messages[%zu].%s contradicts its %s; keep one", index, key, earlier_key);
        earlier_key = key;
        *flag = asked;
    }
    return true;
}

static bool record_key_reject(const char *key, const char *reason, Error *error)
{
    return FAIL_INPUT(error,
                      "this record's '%s' %s. Remove such records, or if the column means something else, ignore it "
                      "with the source's columns: {%s: ''}",
                      key, reason, key);
}

bool loss_keys_check_record(const json_t *record, Error *error)
{
    for (ColumnId column = COLUMN_WEIGHT; column <= COLUMN_TRAIN; column++) {
        KeyValue parsed = key_value_parse(json_object_get(record, column_fields[column].key));
        if (parsed == KEY_FALSE || parsed == KEY_OTHER)
            return record_key_reject(column_fields[column].key, "is not 1, but every record counts in full", error);
    }
    /* NeMo names the role that does not count. */
    const json_t *mask = json_object_get(record, "mask");
    if (key_value_parse(mask) != KEY_ABSENT &&
        !(json_is_string(mask) && strcasecmp(json_string_value(mask), "user") == 0))
        return record_key_reject("mask", "cannot be obeyed, since the assistant's turns are what counts", error);
    /* A number there is a class. */
    const json_t *label = json_object_get(record, "label");
    return !(json_is_false(label) || (json_is_string(label) && strcasecmp(json_string_value(label), "false") == 0)) ||
           record_key_reject("label", "is false, which marks an answer to avoid, and training would teach it", error);
}
