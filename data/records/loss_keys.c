#include "data/records/loss_keys.h"

#include <string.h>

#include "core/number.h"

typedef enum { SAYS_NOTHING, SAYS_YES, SAYS_NO, SAYS_MORE } Saying;

/* A table's cells are strings. */
static Saying value_says(const json_t *value)
{
    const char *text = json_string_value(value);
    double number = json_number_value(value);
    if (!value || json_is_null(value) || (text && !text[0]))
        return SAYS_NOTHING;
    if (json_is_true(value) || (text && strcasecmp(text, "true") == 0))
        return SAYS_YES;
    if (json_is_false(value) || (text && strcasecmp(text, "false") == 0))
        return SAYS_NO;
    if (text ? !number_parse_real(text, &number) : !json_is_number(value))
        return SAYS_MORE;
    return number == 1 ? SAYS_YES : number == 0 ? SAYS_NO : SAYS_MORE;
}

bool loss_keys_read_message(const json_t *message, size_t index, signed char *wish, Error *error)
{
    static const struct {
        const char *key;
        signed char yes; /* the wish that true stands for; 0 if tools disagree, or mean something finer than a turn */
    } keys[] = {
        {"weight", 1},         {"loss_weight", 1},  {"loss_scale", 1}, {"loss", 1},      {"loss_mask", 1},
        {"step_loss_mask", 1}, {"train", 1},        {"training", 1},   {"trainable", 1}, {"masked", -1},
        {"mask", 0},           {"train_detail", 0}, {"label", 0},
    };
    const char *spoken = NULL;
    *wish = 0;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *key = keys[i].key;
        const json_t *value = json_object_get(message, key);
        Saying saying = value_says(value);
        /* A label of any other kind is a note, such as a topic. */
        if (saying == SAYS_NOTHING || (strcmp(key, "label") == 0 && saying == SAYS_MORE))
            continue;
        if (!keys[i].yes)
            return FAIL_INPUT(
                error, "messages[%zu].%s cannot be obeyed; in its place, give a turn that must not count \"weight\": 0",
                index, key);
        if (saying == SAYS_MORE)
            return FAIL_INPUT(error, "messages[%zu].%s must be 0 or 1, since a turn counts in full or not at all",
                              index, key);
        signed char asked = (signed char)(saying == SAYS_YES ? keys[i].yes : -keys[i].yes);
        if (spoken && asked != *wish)
            return FAIL_INPUT(error, "messages[%zu].%s contradicts its %s; keep one", index, key, spoken);
        spoken = key;
        *wish = asked;
    }
    return true;
}

static bool key_refuse(const char *key, const char *reason, Error *error)
{
    return FAIL_INPUT(error,
                      "this record's '%s' %s. Remove such records, or if the column means something else, ignore it "
                      "with the source's columns: {%s: ''}",
                      key, reason, key);
}

bool loss_keys_check_record(const json_t *record, Error *error)
{
    for (ColumnId column = COLUMN_WEIGHT; column <= COLUMN_TRAIN; column++) {
        Saying saying = value_says(json_object_get(record, column_fields[column].key));
        if (saying == SAYS_NO || saying == SAYS_MORE)
            return key_refuse(column_fields[column].key, "is not 1, but every record counts in full", error);
    }
    /* NeMo names the role that does not count. */
    const json_t *mask = json_object_get(record, "mask");
    if (value_says(mask) != SAYS_NOTHING && !(json_is_string(mask) && strcasecmp(json_string_value(mask), "user") == 0))
        return key_refuse("mask", "cannot be obeyed, since the assistant's turns are what counts", error);
    /* A number there is a class. */
    const json_t *label = json_object_get(record, "label");
    return !(json_is_false(label) || (json_is_string(label) && strcasecmp(json_string_value(label), "false") == 0)) ||
           key_refuse("label", "is false, which marks an answer to avoid, and training would teach it", error);
}
