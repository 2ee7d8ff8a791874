/* Detects a record's form by its columns, and converts it. Columns that would be lost without a word are errors. */
#include "data/records/forms.h"

#include "core/config/json.h"
#include "data/chat/messages.h"
#include "data/records/form_reader.h"
#include "data/records/loss_keys.h"

static bool messages_read(const FormReader *reader, ColumnId column)
{
    form_begin_chat(reader);
    return form_convert_messages(reader, column) && form_finish_chat(reader, 0);
}

static bool completion_read(const FormReader *reader, ColumnId column)
{
    const json_t *prompt = form_column(reader, COLUMN_PROMPT);
    const json_t *completion = form_column(reader, COLUMN_COMPLETION);
    if (json_is_array(prompt) != json_is_array(completion) &&
        !(value_is_messages(prompt) && value_is_messages(completion)))
        return FAIL_INPUT(reader->error, "prompt and completion must both be strings, or both lists of messages");
    if (value_is_messages(prompt) && value_is_messages(completion)) {
        form_begin_chat(reader);
        if (!form_convert_messages(reader, COLUMN_PROMPT))
            return false;
        size_t prompt_messages = json_array_size(reader->example->chat.messages);
        return form_convert_messages(reader, COLUMN_COMPLETION) && form_finish_chat(reader, prompt_messages);
    }
    const char *output = pool_format(reader->pool, ", output: %s", form_column_name(reader, COLUMN_COMPLETION));
    return form_check_plain(reader, "a prompt and a completion that are strings", output) &&
           form_read_text(reader, COLUMN_PROMPT, &reader->example->prompt) &&
           form_read_reply(reader, COLUMN_COMPLETION, &reader->example->completion);
}

static bool alpaca_read(const FormReader *reader, ColumnId column)
{
    Example *example = reader->example;
    if (!form_read_instruction(reader) || !form_read_reply(reader, COLUMN_OUTPUT, &example->completion))
        return false;
    form_add_message(reader, ROLE_ASSISTANT, example->completion);
    if (!form_finish_chat(reader, 0))
        return false;
    if (reader->settings.is_seq2seq && json_array_size(example->chat.messages) == 2 && !example->chat.tools)
        example->chat.messages = NULL;
    return true;
}

static bool text_read_key(const FormReader *reader, const char *key, const char *shown)
{
    const json_t *value = json_object_get(reader->record, key);
    reader->example->text = json_string_text(value);
    return json_is_string(value) || FAIL_INPUT(reader->error, "'%s' must be a string", shown);
}

static bool document_read(const FormReader *reader, ColumnId column)
{
    return text_read_key(reader, column_fields[column].key, form_column_name(reader, column));
}

typedef struct {
    RecordForm form;
    ColumnId first, second; /* the columns that the form needs, which may be the same */
    bool (*read)(const FormReader *reader, ColumnId first);
} FormRule;

/* The first rule that fits a record decides its form. */
static const FormRule rules[] = {
    {.form = FORM_MESSAGES, .first = COLUMN_MESSAGES, .second = COLUMN_MESSAGES, .read = messages_read},
    {.form = FORM_PROMPT_COMPLETION, .first = COLUMN_PROMPT, .second = COLUMN_COMPLETION, .read = completion_read},
    {.form = FORM_TEXT, .first = COLUMN_TEXT, .second = COLUMN_TEXT, .read = document_read},
    {.form = FORM_MESSAGES, .first = COLUMN_CONVERSATIONS, .second = COLUMN_CONVERSATIONS, .read = messages_read},
    {.form = FORM_ALPACA, .first = COLUMN_INSTRUCTION, .second = COLUMN_OUTPUT, .read = alpaca_read},
};

static bool rule_is_named(const FormReader *reader, const FormRule *rule)
{
    return form_column_is_named(reader, rule->first) || form_column_is_named(reader, rule->second);
}

/* Where `columns` names a form's column, no other form is tried. Empty cells fit only if nothing else does. */
static const FormRule *rule_find(const FormReader *reader, const FormRule **named)
{
    const FormRule *empty = NULL;
    for (int i = COUNT_OF(rules) - 1; i >= 0; i--)
        if (rule_is_named(reader, &rules[i]))
            *named = &rules[i];
    for (const FormRule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if ((*named && !rule_is_named(reader, rule)) || !form_column(reader, rule->first) ||
            !form_column(reader, rule->second))
            continue;
        if (form_column_is_filled(reader, rule->first) || form_column_is_filled(reader, rule->second))
            return rule;
        empty = empty ? empty : rule;
    }
    return empty;
}

static bool no_form_report(const FormReader *reader, const FormRule *named)
{
    for (const FormRule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        ColumnId missing = form_column(reader, rule->first) ? rule->second : rule->first;
        const json_t *value = json_object_get(reader->record, column_fields[missing].key);
        if ((!named || rule == named) && value && json_object_get(reader->record, column_fields[rule->second].key))
            return FAIL_INPUT(reader->error,
                              rule->form == FORM_TEXT ? "'%s' must be a string" : "this record's '%s' is null",
                              form_column_name(reader, missing));
        if (rule == named)
            return FAIL_INPUT(reader->error,
                              "this record has no '%s'; in the source's columns, set %s to one of its keys: %s",
                              form_column_name(reader, missing), column_fields[missing].key, form_list_keys(reader));
    }
    /* Parquet gives null for the columns that SFT does not read. */
    if (json_object_get(reader->record, "chosen") && json_object_get(reader->record, "rejected"))
        return FAIL_INPUT(reader->error,
                          "this record is a preference pair, and its source is read for SFT. Give its stage objective: "
                          "dpo, or train on one side with the source's columns: {completion: chosen} if it follows the "
                          "prompt, or else {messages: chosen} or {text: chosen}");
    return FAIL_INPUT(reader->error,
                      "this record has no 'text', 'messages' or 'conversations', no 'prompt' with a 'completion', and "
                      "no 'instruction' with an 'output'. Give the source columns: {text: KEY} for documents, or "
                      "{messages: KEY} or {instruction: KEY, output: KEY} for conversations, where KEY is %s",
                      form_list_keys(reader));
}

bool example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error)
{
    FormReader reader = {.pool = pool, .settings = settings, .record = record, .example = example, .error = error};
    *example = (Example){FORM_TEXT};
    if (settings.field && !json_object_get(record, settings.field))
        return FAIL_INPUT(error, "this record has no '%s'; set the source's field to the key that holds the text: %s",
                          settings.field, form_list_keys(&reader));
    if (settings.field)
        return text_read_key(&reader, settings.field, settings.field);
    const FormRule *named = NULL;
    const FormRule *rule = rule_find(&reader, &named);
    if (!rule)
        return no_form_report(&reader, named);
    example->form = rule->form;
    if (rule->form != FORM_TEXT && !loss_keys_check_record(record, error))
        return false;
    return rule->read(&reader, rule->first) && (named || form_check_unread_columns(&reader));
}

static bool has_assistant_turn(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (message_has_role(json_array_get(messages, i), ROLE_ASSISTANT))
            return true;
    return false;
}

bool record_shows_objective(Pool *pool, FormSettings settings, json_t *record, ObjectiveKind *objective)
{
    Example example = {0};
    Error ignored;
    FormReader reader = {.pool = pool, .settings = settings, .record = record, .example = &example, .error = &ignored};
    *objective = form_has_pair(&reader) ? OBJECTIVE_DPO : OBJECTIVE_GRPO;
    if (form_has_pair(&reader) || form_column_is_named(&reader, COLUMN_ANSWER))
        return true;
    if (rule_find(&reader, &(const FormRule *){NULL})) {
        bool only_asks = example_read(pool, settings, record, &example, &ignored) && example.chat.messages &&
                         !has_assistant_turn(example.chat.messages);
        *objective = only_asks ? OBJECTIVE_GRPO : OBJECTIVE_SFT;
        return true;
    }
    /* A record whose reply is null is no prompt, but a bad record of some other kind. */
    bool lacks_reply = json_object_get(record, "completion") || json_object_get(record, "chosen") ||
                       (form_column(&reader, COLUMN_INSTRUCTION) && json_object_get(record, "output"));
    return !lacks_reply && (form_column(&reader, COLUMN_PROMPT) || form_column(&reader, COLUMN_INSTRUCTION));
}
