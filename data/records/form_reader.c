/* Reads a record's columns as texts and as messages with our keys. */
#include "data/records/form_reader.h"

#include "core/buffer.h"
#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "data/records/loss_keys.h"

json_t *form_column(const FormReader *reader, ColumnId column)
{
    return json_member(reader->record, column_fields[column].key);
}

const char *form_column_name(const FormReader *reader, ColumnId column)
{
    return column_mapping_name(reader->settings.columns, column);
}

bool form_column_is_named(const FormReader *reader, ColumnId column)
{
    const char *name = reader->settings.columns->names[column];
    return name && name[0];
}

bool form_has_pair(const FormReader *reader)
{
    return form_column(reader, COLUMN_CHOSEN) && form_column(reader, COLUMN_REJECTED);
}

bool form_column_is_filled(const FormReader *reader, ColumnId column)
{
    const json_t *value = form_column(reader, column);
    return value && (!json_is_string(value) || json_string_length(value));
}

bool form_read_text(const FormReader *reader, ColumnId column, Text *text)
{
    const json_t *value = form_column(reader, column);
    *text = text_of("");
    if (json_is_string(value))
        *text = json_string_text(value);
    else if (json_is_number(value))
        *text = text_of(json_format(reader->pool, value, JSON_ENCODE_ANY));
    return !value || json_is_string(value) || json_is_number(value) ||
           FAIL_INPUT(reader->error, "'%s' must be a string", form_column_name(reader, column));
}

bool form_read_reply(const FormReader *reader, ColumnId column, Text *reply)
{
    if (!form_read_text(reader, column, reply))
        return false;
    return !reader->settings.is_csv || !text_has_only(*reply, WHITESPACE) ||
           FAIL_INPUT(reader->error, "this row's '%s' is empty; fill it in, or delete the row",
                      form_column_name(reader, column));
}

bool form_read_json(const FormReader *reader, ColumnId column, json_t **value)
{
    *value = form_column(reader, column);
    return json_parse_embedded(reader->pool, pool_format(reader->pool, "'%s'", form_column_name(reader, column)), value,
                               reader->error);
}

void form_add_message(const FormReader *reader, ChatRole role, Text content)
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

bool form_convert_message(const FormReader *reader, json_t *given)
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

bool form_convert_messages(const FormReader *reader, ColumnId column)
{
    json_t *list = NULL;
    if (!form_read_json(reader, column, &list))
        return false;
    if (!json_is_array(list))
        return FAIL_INPUT(reader->error, "%s must be a list of objects with a role and content",
                          form_column_name(reader, column));
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!form_convert_message(reader, json_array_get(list, i)))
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
    if (!form_read_text(reader, COLUMN_SYSTEM, &system))
        return false;
    json_t *messages = reader->example->chat.messages;
    const json_t *first = json_array_get(messages, 0);
    bool has_own = message_has_role(first, ROLE_SYSTEM);
    if (text_has_only(system, WHITESPACE) ||
        (has_own && text_equal(system, json_string_text(json_object_get(first, "content")))))
        return true;
    if (has_own)
        return FAIL_INPUT(reader->error,
                          "this record has one system text in '%s' and another in its first message; keep one, or "
                          "ignore the column with the source's columns: {system: ''}",
                          form_column_name(reader, COLUMN_SYSTEM));
    json_array_insert_new(
        messages, 0,
        json_pack("{s:s,s:s%}", "role", role_names[ROLE_SYSTEM], "content", system.bytes, (size_t)system.size));
    ++*prompt_messages;
    return true;
}

static bool variables_read(const FormReader *reader)
{
    const char *name = form_column_name(reader, COLUMN_TEMPLATE_KWARGS);
    json_t **variables = &reader->example->chat.variables;
    if (!form_read_json(reader, COLUMN_TEMPLATE_KWARGS, variables))
        return false;
    for (const char *const *key = chat_reserved_variables; *key; key++)
        if (json_member(*variables, *key) && !json_is_false(json_member(*variables, *key)))
            return FAIL_INPUT(reader->error, "'%s' cannot set %s in training; remove that key", name, *key);
    return !*variables || json_is_object(*variables) ||
           FAIL_INPUT(reader->error, "'%s' must be an object of names and values", name);
}

bool form_finish_chat(const FormReader *reader, size_t prompt_messages)
{
    Example *example = reader->example;
    Chat *chat = &example->chat;
    if (!system_add(reader, &prompt_messages) || !form_read_json(reader, COLUMN_TOOLS, &chat->tools) ||
        !variables_read(reader))
        return false;
    if (example->form == FORM_SHAREGPT || strcmp(form_column_name(reader, COLUMN_TOOLS), "functions") == 0)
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

void form_begin_chat(const FormReader *reader)
{
    reader->example->chat.messages = json_own(reader->pool, json_array());
}

bool value_is_messages(const json_t *value)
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

bool form_check_plain(const FormReader *reader, const char *subject, const char *more_columns)
{
    for (ColumnId extra = COLUMN_SYSTEM; extra <= COLUMN_TEMPLATE_KWARGS; extra++)
        if (value_has_any(form_column(reader, extra)))
            return FAIL_INPUT(reader->error,
                              "%s go through no chat template, so '%s' would be lost. Make a chat of them with the "
                              "source's columns: {instruction: %s%s}, or ignore it with columns: {%s: ''}",
                              subject, form_column_name(reader, extra), form_column_name(reader, COLUMN_PROMPT),
                              more_columns, column_fields[extra].key);
    return true;
}

static bool history_add(const FormReader *reader)
{
    json_t *history = NULL;
    if (!form_read_json(reader, COLUMN_HISTORY, &history))
        return false;
    bool ok = !history || json_is_array(history);
    for (size_t i = 0; ok && i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        ok = json_array_size(pair) == 2 && json_is_string(json_array_get(pair, 0)) &&
             json_is_string(json_array_get(pair, 1));
        for (size_t side = 0; ok && side < 2; side++)
            form_add_message(reader, side ? ROLE_ASSISTANT : ROLE_USER, json_string_text(json_array_get(pair, side)));
    }
    return ok || FAIL_INPUT(reader->error, "'%s' must be a list of pairs, as in [[\"question\", \"answer\"]]",
                            form_column_name(reader, COLUMN_HISTORY));
}

bool form_read_instruction(const FormReader *reader)
{
    Text *prompt = &reader->example->prompt;
    Text input;
    if (!form_read_text(reader, COLUMN_INSTRUCTION, prompt) || !form_read_text(reader, COLUMN_INPUT, &input))
        return false;
    if (!text_has_only(input, WHITESPACE)) {
        Buffer joined = {0};
        buffer_append(&joined, *prompt);
        buffer_append(&joined, text_of(prompt->size ? "\n\n" : ""));
        buffer_append(&joined, input);
        *prompt = buffer_finish(reader->pool, &joined);
    }
    form_begin_chat(reader);
    if (!history_add(reader))
        return false;
    form_add_message(reader, ROLE_USER, *prompt);
    return true;
}

const char *form_list_keys(const FormReader *reader)
{
    StringList keys = {0};
    for (void *at = json_object_iter(reader->record); at; at = json_object_iter_next(reader->record, at)) {
        const char *key = json_object_iter_key(at);
        bool is_renamed = false;
        for (ColumnId column = 0; column < COLUMN_ROLE; column++)
            is_renamed |=
                strcmp(key, column_fields[column].key) == 0 && strcmp(key, form_column_name(reader, column)) != 0;
        if (!is_renamed)
            POOL_APPEND(reader->pool, keys.items, keys.count, key);
    }
    return keys.count ? string_list_format(reader->pool, keys) : "missing, since it has none";
}

bool form_check_unread_columns(const FormReader *reader)
{
    const Example *example = reader->example;
    const json_t *first = json_array_get(example->chat.messages, 0);
    const struct {
        const char *key;
        ColumnId column;
        bool is_lacking;
    } aliases[] = {
        {"context", COLUMN_INPUT, example->form == FORM_ALPACA && !form_column_is_filled(reader, COLUMN_INPUT)},
        {"system_prompt", COLUMN_SYSTEM, example->chat.messages && !message_has_role(first, ROLE_SYSTEM)},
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
