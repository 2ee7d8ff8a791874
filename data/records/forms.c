/* Detects a record's form by its columns, and converts it. Columns that would be lost without a word are errors. */
#include "data/records/forms.h"

#include "core/buffer.h"
#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "data/records/loss_keys.h"

typedef struct {
    Pool *pool;
    FormSettings settings;
    json_t *record;
    Example *example;
    Error *error;
} FormReader;

static json_t *column_of(const FormReader *reader, ColumnId column)
{
    return json_member(reader->record, column_fields[column].key);
}

static const char *column_name(const FormReader *reader, ColumnId column)
{
    return column_mapping_name(reader->settings.columns, column);
}

static bool column_is_filled(const FormReader *reader, ColumnId column)
{
    const json_t *value = column_of(reader, column);
    return value && (!json_is_string(value) || json_string_length(value));
}

/* An absent column is empty. A table may hold an answer such as 7 as a number. */
static bool column_text(const FormReader *reader, ColumnId column, Text *text)
{
    const json_t *value = column_of(reader, column);
    *text = text_of("");
    if (json_is_string(value))
        *text = json_string_text(value);
    else if (json_is_number(value))
        *text = text_of(json_format(reader->pool, value, JSON_ENCODE_ANY));
    return !value || json_is_string(value) || json_is_number(value) ||
           FAIL_INPUT(reader->error, "'%s' must be a string", column_name(reader, column));
}

/* A question that nobody has answered yet would teach the model to say nothing. */
static bool answer_read(const FormReader *reader, ColumnId column)
{
    Text *answer = &reader->example->completion;
    if (!column_text(reader, column, answer))
        return false;
    return !reader->settings.is_csv || !text_has_only(*answer, WHITESPACE) ||
           FAIL_INPUT(reader->error, "this row's '%s' is empty; fill it in, or delete the row",
                      column_name(reader, column));
}

/* A table holds a list or an object as JSON in a string. */
static bool column_json(const FormReader *reader, ColumnId column, json_t **value)
{
    *value = column_of(reader, column);
    return json_parse_embedded(reader->pool, pool_format(reader->pool, "'%s'", column_name(reader, column)), value,
                               reader->error);
}

static void message_add(const FormReader *reader, ChatRole role, Text content)
{
    json_array_append_new(reader->example->chat.messages, json_pack("{s:s,s:s%}", "role", role_names[role], "content",
                                                                    content.bytes, (size_t)content.size));
}

/* Moves to our key the value of the one that `columns` names, or else of ShareGPT's. */
static void key_convert(const FormReader *reader, json_t *message, ColumnId column, const char *sharegpt)
{
    const char *ours = column_fields[column].key;
    const char *theirs = reader->settings.columns->names[column];
    if (!theirs)
        theirs = json_member(message, ours) ? ours : sharegpt;
    if (strcmp(theirs, ours) != 0 && json_object_get(message, theirs)) {
        json_object_set(message, ours, json_object_get(message, theirs));
        json_object_del(message, theirs);
    }
}

/* Appends a message with our keys. In ShareGPT a tool call is a turn of its own, whose text is JSON. */
static bool message_convert(const FormReader *reader, json_t *given)
{
    json_t *messages = reader->example->chat.messages;
    size_t index = json_array_size(messages);
    json_t *message = json_is_object(given) ? json_copy(given) : json_object();
    json_array_append_new(messages, message);
    if (json_member(message, "from") && reader->example->form == FORM_MESSAGES)
        reader->example->form = FORM_SHAREGPT;
    key_convert(reader, message, COLUMN_ROLE, "from");
    key_convert(reader, message, COLUMN_CONTENT, "value");
    const char *role = json_string_value(json_object_get(message, "role"));
    json_t *content = json_member(message, "content");
    if (!role || !(content || json_member(message, "tool_calls") || json_member(message, "function_call")))
        return FAIL_INPUT(reader->error,
                          "messages[%zu] must be an object with a role and content; if it has other keys for those, "
                          "name them as in columns: {role: speaker, content: text}",
                          index);
    if (strcasecmp(role, "function_call") != 0)
        return true;
    if (!json_parse_embedded(reader->pool, pool_format(reader->pool, "the function_call in messages[%zu]", index),
                             &content, reader->error))
        return false;
    if (!json_is_object(content) && !json_array_size(content))
        return FAIL_INPUT(reader->error, "the function_call in messages[%zu] must have a name and arguments", index);
    json_object_set(message, "tool_calls", content);
    json_object_set_new(message, "role", json_string(role_names[ROLE_ASSISTANT]));
    json_object_del(message, "content");
    return true;
}

static bool messages_convert(const FormReader *reader, ColumnId column)
{
    json_t *list = NULL;
    if (!column_json(reader, column, &list))
        return false;
    if (!json_is_array(list))
        return FAIL_INPUT(reader->error, "%s must be a list of objects with a role and content",
                          column_name(reader, column));
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!message_convert(reader, json_array_get(list, i)))
            return false;
    return true;
}

/* ShareGPT lists the bare functions, and so does OpenAI's `functions`. */
static void tools_wrap(Pool *pool, Chat *chat)
{
    json_t *tools = json_own(pool, json_array());
    for (size_t i = 0; i < json_array_size(chat->tools); i++) {
        json_t *tool = json_array_get(chat->tools, i);
        json_array_append_new(tools, json_object_get(tool, "name")
                                         ? json_pack("{s:s,s:O}", "type", "function", "function", tool)
                                         : json_incref(tool));
    }
    if (json_is_array(chat->tools))
        chat->tools = json_array_size(tools) ? tools : NULL;
}

static bool system_add(const FormReader *reader, size_t *prompt_messages)
{
    Text system;
    if (!column_text(reader, COLUMN_SYSTEM, &system))
        return false;
    json_t *messages = reader->example->chat.messages;
    const json_t *first = json_array_get(messages, 0);
    bool has_own = message_is_system(first);
    if (text_has_only(system, WHITESPACE) ||
        (has_own && text_equal(system, json_string_text(json_object_get(first, "content")))))
        return true;
    if (has_own)
        return FAIL_INPUT(reader->error,
                          "this record has one system text in '%s' and another in its first message; keep one, or "
                          "ignore the column with the source's columns: {system: ''}",
                          column_name(reader, COLUMN_SYSTEM));
    json_array_insert_new(
        messages, 0,
        json_pack("{s:s,s:s%}", "role", role_names[ROLE_SYSTEM], "content", system.bytes, (size_t)system.size));
    ++*prompt_messages;
    return true;
}

static bool variables_read(const FormReader *reader)
{
    const char *name = column_name(reader, COLUMN_TEMPLATE_KWARGS);
    json_t **variables = &reader->example->chat.variables;
    if (!column_json(reader, COLUMN_TEMPLATE_KWARGS, variables))
        return false;
    for (const char *const *key = chat_reserved_variables; *key; key++)
        if (json_member(*variables, *key) && !json_is_false(json_member(*variables, *key)))
            return FAIL_INPUT(reader->error, "'%s' cannot set %s in training; remove that key", name, *key);
    return !*variables || json_is_object(*variables) ||
           FAIL_INPUT(reader->error, "'%s' must be an object of names and values", name);
}

/* Adds what goes with the messages in any form. The first `prompt_messages` are not trained on unless they ask for it.
 */
static bool chat_finish(const FormReader *reader, size_t prompt_messages)
{
    Example *example = reader->example;
    Chat *chat = &example->chat;
    if (!system_add(reader, &prompt_messages) || !column_json(reader, COLUMN_TOOLS, &chat->tools) ||
        !variables_read(reader))
        return false;
    if (example->form == FORM_SHAREGPT || strcmp(column_name(reader, COLUMN_TOOLS), "functions") == 0)
        tools_wrap(reader->pool, chat);
    example->train_flags = POOL_NEW(reader->pool, TrainFlag, (int64_t)json_array_size(chat->messages));
    for (size_t i = 0; i < json_array_size(chat->messages); i++) {
        if (!loss_keys_read_message(json_array_get(chat->messages, i), i, &example->train_flags[i], reader->error))
            return false;
        if (i < prompt_messages && example->train_flags[i] == TRAIN_FLAG_UNSET)
            example->train_flags[i] = TRAIN_FLAG_OFF;
    }
    return true;
}

static void chat_begin(const FormReader *reader)
{
    reader->example->chat.messages = json_own(reader->pool, json_array());
}

static bool messages_read(const FormReader *reader, ColumnId column)
{
    chat_begin(reader);
    return messages_convert(reader, column) && chat_finish(reader, 0);
}

/* Whether it is a list, or a string that begins like a list of messages in JSON or in Python's notation. */
static bool value_is_messages(const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text || text[0] != '[')
        return json_is_array(value);
    text += 1 + strspn(text + 1, " \r\n\t");
    return text[0] == '{' && ((strstr(text, "\"role\"") && strstr(text, "\"content\"")) || strstr(text, "'role':") ||
                              (strstr(text, "\"from\"") && strstr(text, "\"value\"")));
}

static bool value_has_any(const json_t *value)
{
    const char *text = json_string_value(value);
    return text ? text[strspn(text, "[]{} \t\r\n")] != 0 : json_array_size(value) || json_object_size(value);
}

static bool completion_read(const FormReader *reader, ColumnId column)
{
    const json_t *prompt = column_of(reader, COLUMN_PROMPT);
    const json_t *completion = column_of(reader, COLUMN_COMPLETION);
    if (json_is_array(prompt) != json_is_array(completion) &&
        !(value_is_messages(prompt) && value_is_messages(completion)))
        return FAIL_INPUT(reader->error, "prompt and completion must both be strings, or both lists of messages");
    if (value_is_messages(prompt) && value_is_messages(completion)) {
        chat_begin(reader);
        if (!messages_convert(reader, COLUMN_PROMPT))
            return false;
        size_t prompt_messages = json_array_size(reader->example->chat.messages);
        return messages_convert(reader, COLUMN_COMPLETION) && chat_finish(reader, prompt_messages);
    }
    for (ColumnId extra = COLUMN_SYSTEM; extra <= COLUMN_TEMPLATE_KWARGS; extra++)
        if (value_has_any(column_of(reader, extra)))
            return FAIL_INPUT(reader->error,
                              "a prompt and a completion that are strings go through no chat template, so '%s' would "
                              "be lost. Make a chat of them with the source's columns: {instruction: %s, output: %s}, "
                              "or ignore it with columns: {%s: ''}",
                              column_name(reader, extra), column_name(reader, COLUMN_PROMPT),
                              column_name(reader, COLUMN_COMPLETION), column_fields[extra].key);
    return column_text(reader, COLUMN_PROMPT, &reader->example->prompt) && answer_read(reader, COLUMN_COMPLETION);
}

static bool history_add(const FormReader *reader)
{
    json_t *history = NULL;
    if (!column_json(reader, COLUMN_HISTORY, &history))
        return false;
    bool ok = !history || json_is_array(history);
    for (size_t i = 0; ok && i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        ok = json_array_size(pair) == 2 && json_is_string(json_array_get(pair, 0)) &&
             json_is_string(json_array_get(pair, 1));
        for (size_t side = 0; ok && side < 2; side++)
            message_add(reader, side ? ROLE_ASSISTANT : ROLE_USER, json_string_text(json_array_get(pair, side)));
    }
    return ok || FAIL_INPUT(reader->error, "'%s' must be a list of pairs, as in [[\"question\", \"answer\"]]",
                            column_name(reader, COLUMN_HISTORY));
}

static bool alpaca_read(const FormReader *reader, ColumnId column)
{
    Example *example = reader->example;
    Text input;
    if (!column_text(reader, COLUMN_INSTRUCTION, &example->prompt) || !column_text(reader, COLUMN_INPUT, &input) ||
        !answer_read(reader, COLUMN_OUTPUT))
        return false;
    if (!text_has_only(input, WHITESPACE)) {
        Buffer joined = {0};
        buffer_append(&joined, example->prompt);
        buffer_append(&joined, text_of(example->prompt.size ? "\n\n" : ""));
        buffer_append(&joined, input);
        example->prompt = buffer_finish(reader->pool, &joined);
    }
    chat_begin(reader);
    if (!history_add(reader))
        return false;
    message_add(reader, ROLE_USER, example->prompt);
    message_add(reader, ROLE_ASSISTANT, example->completion);
    if (!chat_finish(reader, 0))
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
    return text_read_key(reader, column_fields[column].key, column_name(reader, column));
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
    const char *const *names = reader->settings.columns->names;
    return (names[rule->first] && names[rule->first][0]) || (names[rule->second] && names[rule->second][0]);
}

/* Where `columns` names a form's column, no other form is tried. Empty cells fit only if nothing else does. */
static const FormRule *rule_find(const FormReader *reader, const FormRule **named)
{
    const FormRule *empty = NULL;
    for (int i = COUNT_OF(rules) - 1; i >= 0; i--)
        if (rule_is_named(reader, &rules[i]))
            *named = &rules[i];
    for (const FormRule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if ((*named && !rule_is_named(reader, rule)) || !column_of(reader, rule->first) ||
            !column_of(reader, rule->second))
            continue;
        if (column_is_filled(reader, rule->first) || column_is_filled(reader, rule->second))
            return rule;
        empty = empty ? empty : rule;
    }
    return empty;
}

static const char *keys_list(const FormReader *reader)
{
    StringList keys = {0};
    for (void *at = json_object_iter(reader->record); at; at = json_object_iter_next(reader->record, at)) {
        const char *key = json_object_iter_key(at);
        bool is_renamed = false;
        for (ColumnId column = 0; column < COLUMN_ROLE; column++)
            is_renamed |= strcmp(key, column_fields[column].key) == 0 && strcmp(key, column_name(reader, column)) != 0;
        if (!is_renamed)
            POOL_APPEND(reader->pool, keys.items, keys.count, key);
    }
    return keys.count ? string_list_format(reader->pool, keys) : "missing, since it has none";
}

static bool no_form_report(const FormReader *reader, const FormRule *named)
{
    for (const FormRule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        ColumnId missing = column_of(reader, rule->first) ? rule->second : rule->first;
        const json_t *value = json_object_get(reader->record, column_fields[missing].key);
        if ((!named || rule == named) && value && json_object_get(reader->record, column_fields[rule->second].key))
            return FAIL_INPUT(reader->error,
                              rule->form == FORM_TEXT ? "'%s' must be a string" : "this record's '%s' is null",
                              column_name(reader, missing));
        if (rule == named)
            return FAIL_INPUT(reader->error,
                              "this record has no '%s'; in the source's columns, set %s to one of its keys: %s",
                              column_name(reader, missing), column_fields[missing].key, keys_list(reader));
    }
    return FAIL_INPUT(reader->error,
                      "this record has no 'text', 'messages' or 'conversations', no 'prompt' with a 'completion', and "
                      "no 'instruction' with an 'output'. Give the source columns: {text: KEY} for documents, or "
                      "{messages: KEY} or {instruction: KEY, output: KEY} for conversations, where KEY is %s",
                      keys_list(reader));
}

/* Data sets have other names for what the answers rest on, such as `context`. Refuses a record that would lose one.
 * Whoever names a form's columns has chosen among them, and is not asked. */
static bool unread_columns_check(const FormReader *reader)
{
    const Example *example = reader->example;
    const json_t *first = json_array_get(example->chat.messages, 0);
    const struct {
        const char *key;
        ColumnId column;
        bool is_lacking;
    } aliases[] = {
        {"context", COLUMN_INPUT, example->form == FORM_ALPACA && !column_is_filled(reader, COLUMN_INPUT)},
        {"system_prompt", COLUMN_SYSTEM, example->chat.messages && !message_is_system(first)},
        {"functions", COLUMN_TOOLS, example->chat.messages && !example->chat.tools},
    };
    for (int i = 0; i < COUNT_OF(aliases); i++) {
        const char *key = aliases[i].key;
        const char *ours = column_fields[aliases[i].column].key;
        if (aliases[i].is_lacking && !reader->settings.columns->names[aliases[i].column] &&
            value_has_any(json_object_get(reader->record, key)))
            return FAIL_INPUT(reader->error,
                              "the model would not see this record's '%s'. Show it with the source's columns: "
                              "{%s: %s}, or leave it out with columns: {%s: ''}",
                              key, ours, key, ours);
    }
    return true;
}

bool example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error)
{
    FormReader reader = {.pool = pool, .settings = settings, .record = record, .example = example, .error = error};
    *example = (Example){FORM_TEXT};
    if (settings.field && !json_object_get(record, settings.field))
        return FAIL_INPUT(error, "this record has no '%s'; set the source's field to the key that holds the text: %s",
                          settings.field, keys_list(&reader));
    if (settings.field)
        return text_read_key(&reader, settings.field, settings.field);
    const FormRule *named = NULL;
    const FormRule *rule = rule_find(&reader, &named);
    if (!rule)
        return no_form_report(&reader, named);
    example->form = rule->form;
    if (rule->form != FORM_TEXT && !loss_keys_check_record(record, error))
        return false;
    return rule->read(&reader, rule->first) && (named || unread_columns_check(&reader));
}
