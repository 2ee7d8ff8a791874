/* Finds a record's prompt: in a column, or as the start that both sides of a pair share. */
#include "data/records/prompt_forms.h"

#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "data/records/form_reader.h"
#include "data/records/loss_keys.h"

#define NO_PROMPT COLUMN_COUNT

static const ColumnId side_columns[PAIR_SIDES] = {COLUMN_CHOSEN, COLUMN_REJECTED};

/* Returns the column that `columns` names as the prompt, or else the first that is filled, or the first that is there.
 */
static ColumnId prompt_column_find(const FormReader *reader)
{
    static const ColumnId columns[] = {COLUMN_PROMPT, COLUMN_MESSAGES, COLUMN_CONVERSATIONS, COLUMN_INSTRUCTION};
    ColumnId found = NO_PROMPT;
    for (const ColumnId *column = columns; column < columns + COUNT_OF(columns); column++) {
        if (form_column_is_named(reader, *column))
            return *column;
        bool is_better =
            found == NO_PROMPT || (form_column_is_filled(reader, *column) && !form_column_is_filled(reader, found));
        if (form_column(reader, *column) && is_better)
            found = *column;
    }
    return found;
}

static bool prompt_is_string(const FormReader *reader, ColumnId column)
{
    return column == COLUMN_PROMPT && !value_is_messages(form_column(reader, column));
}

static bool ends_with_assistant(const json_t *messages)
{
    size_t count = json_array_size(messages);
    return count && message_has_role(json_array_get(messages, count - 1), ROLE_ASSISTANT);
}

static bool starts_with_assistant(const json_t *messages)
{
    return message_has_role(json_array_get(messages, 0), ROLE_ASSISTANT);
}

static bool missing_column_report(const FormReader *reader, ColumnId column)
{
    if (json_object_get(reader->record, column_fields[column].key))
        return FAIL_INPUT(reader->error, "this record's '%s' is null", form_column_name(reader, column));
    return FAIL_INPUT(reader->error, "this record has no '%s'; in the source's columns, set %s to one of its keys: %s",
                      form_column_name(reader, column)[0] ? form_column_name(reader, column)
                                                          : column_fields[column].key,
                      column_fields[column].key, form_list_keys(reader));
}

/* Reads the column as a string or as a chat. A conversation that was written for SFT loses its last reply. */
static bool prompt_column_read(const FormReader *reader, ColumnId column)
{
    Example *example = reader->example;
    if (!form_column(reader, column))
        return missing_column_report(reader, column);
    if (prompt_is_string(reader, column))
        return form_read_text(reader, column, &example->prompt);
    if (column == COLUMN_INSTRUCTION) {
        example->form = FORM_ALPACA;
        return form_read_instruction(reader);
    }
    form_begin_chat(reader);
    if (!form_convert_messages(reader, column))
        return false;
    while (column != COLUMN_PROMPT && ends_with_assistant(example->chat.messages))
        json_array_remove(example->chat.messages, json_array_size(example->chat.messages) - 1);
    return true;
}

static bool prompt_chat_finish(const FormReader *reader, ColumnId column)
{
    bool is_named = column != NO_PROMPT && form_column_is_named(reader, column);
    return form_finish_chat(reader, 0) && (is_named || form_check_unread_columns(reader));
}

bool prompt_example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error)
{
    FormReader reader = {.pool = pool, .settings = settings, .record = record, .example = example, .error = error};
    *example = (Example){FORM_MESSAGES};
    ColumnId column = prompt_column_find(&reader);
    if (column == NO_PROMPT)
        return FAIL_INPUT(error,
                          "this record has no 'prompt', 'messages' or 'instruction' for GRPO to sample from. Give the "
                          "source columns: {instruction: KEY} for a user's turn, or {prompt: KEY} for a list of "
                          "messages or for text without a chat template, where KEY is %s",
                          form_list_keys(&reader));
    if (!prompt_column_read(&reader, column))
        return false;
    if (!example->chat.messages)
        return form_check_plain(&reader, "prompts that are strings", "");
    if (!json_array_size(example->chat.messages))
        return FAIL_INPUT(error, "'%s' has no message for the assistant to answer", form_column_name(&reader, column));
    if (ends_with_assistant(example->chat.messages))
        return FAIL_INPUT(error,
                          "'%s' ends with the assistant's turn, which cannot be continued; remove that turn, or write "
                          "the whole prompt as a string",
                          form_column_name(&reader, column));
    return prompt_chat_finish(&reader, column);
}

static bool no_shared_prompt_report(const FormReader *reader)
{
    return FAIL_INPUT(reader->error,
                      "this pair has no prompt, and its two sides do not start with one that they share. Give the "
                      "source columns: {instruction: KEY} for a user's turn, or {prompt: KEY} for a list of messages "
                      "or for text without a chat template, where KEY is %s",
                      form_list_keys(reader));
}

/* Returns the bytes of the prompt that two texts start with, as TRL counts them. A space goes with the word after it,
 * and each text keeps at least a character. */
static int64_t shared_prompt_size(Text chosen, Text rejected)
{
    int64_t shorter = min_i64(chosen.size, rejected.size);
    int64_t size = 0;
    while (size < shorter && chosen.bytes[size] == rejected.bytes[size])
        size++;
    bool differs = size < shorter;
    if (!differs && size)
        size--;
    while (size && utf8_is_continuation(chosen.bytes[size]))
        size--;
    return differs && size && chosen.bytes[size - 1] == ' ' ? size - 1 : size;
}

static bool text_pair_read(const FormReader *reader, ColumnId column, PairExample *pair)
{
    for (int side = 0; side < PAIR_SIDES; side++)
        if (!form_read_reply(reader, side_columns[side], &pair->texts[side]))
            return false;
    if (column == NO_PROMPT) {
        int64_t size = shared_prompt_size(pair->texts[0], pair->texts[1]);
        if (!size)
            return no_shared_prompt_report(reader);
        pair->prompt.prompt = text_slice(pair->texts[0], 0, size);
        for (int side = 0; side < PAIR_SIDES; side++)
            pair->texts[side] = text_from(pair->texts[side], size);
    } else if (!prompt_column_read(reader, column)) {
        return false;
    }
    return form_check_plain(reader, "pairs of strings", "");
}

/* Whether it is one message, as LLaMA-Factory writes a side. A CSV file holds that as JSON in a string. */
static bool value_is_message(const FormReader *reader, const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text || text[0] != '{' || !reader->settings.is_csv)
        return json_is_object(value);
    return value_is_messages(json_own(reader->pool, json_string(pool_format(reader->pool, "[%s", text))));
}

/* A side is a list of messages, one message, or the assistant's words. */
static bool side_convert(const FormReader *reader, ColumnId column)
{
    json_t *value = form_column(reader, column);
    form_begin_chat(reader);
    if (!value_is_messages(value) && !value_is_message(reader, value)) {
        Text reply;
        bool ok = form_read_reply(reader, column, &reply);
        form_add_message(reader, ROLE_ASSISTANT, reply);
        return ok;
    }
    bool ok = value_is_messages(value) ? form_convert_messages(reader, column)
                                       : form_read_json(reader, column, &value) && form_convert_message(reader, value);
    if (!ok)
        error_prefix(reader->error, "in '%s', ", form_column_name(reader, column));
    return ok;
}

static size_t shared_message_count(const json_t *a, const json_t *b)
{
    size_t count = 0;
    while (count < json_array_size(a) && json_equal(json_array_get(a, count), json_array_get(b, count)))
        count++;
    return count;
}

/* Moves the messages that both sides start with to the prompt, unless they repeat it. Each side keeps at least one. */
static void shared_messages_move(Pool *pool, PairExample *pair)
{
    json_t *prompt = pair->prompt.chat.messages;
    size_t shared = shared_message_count(pair->messages[0], pair->messages[1]);
    if (shared && (shared == json_array_size(pair->messages[0]) || shared == json_array_size(pair->messages[1])))
        shared--;
    if (shared >= json_array_size(prompt) && shared_message_count(prompt, pair->messages[0]) == json_array_size(prompt))
        json_array_clear(prompt);
    for (size_t i = 0; i < shared; i++)
        json_array_append(prompt, json_array_get(pair->messages[0], i));
    for (int side = 0; side < PAIR_SIDES; side++) {
        json_t *rest = json_own(pool, json_array());
        for (size_t i = shared; i < json_array_size(pair->messages[side]); i++)
            json_array_append(rest, json_array_get(pair->messages[side], i));
        pair->messages[side] = rest;
    }
}

static bool side_check(const FormReader *reader, ColumnId column, const json_t *messages)
{
    const char *name = form_column_name(reader, column);
    if (!starts_with_assistant(messages))
        return FAIL_INPUT(reader->error,
                          "'%s' must go on from the prompt with the assistant's turn. A pair compares two replies to "
                          "one conversation, so any messages before them must be exactly the same on both sides",
                          name);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        TrainFlag flag = TRAIN_FLAG_UNSET;
        if (!loss_keys_read_message(json_array_get(messages, i), i, &flag, reader->error))
            return false;
        if (flag == TRAIN_FLAG_OFF)
            return FAIL_INPUT(reader->error,
                              "a message of '%s' asks not to count in the loss, by a key such as weight, but DPO "
                              "scores all that follows the prompt; remove that key, or move the message to the prompt",
                              name);
    }
    return true;
}

static bool chat_pair_read(const FormReader *reader, ColumnId column, PairExample *pair)
{
    Chat *chat = &pair->prompt.chat;
    for (int side = 0; side < PAIR_SIDES; side++) {
        if (!side_convert(reader, side_columns[side]))
            return false;
        pair->messages[side] = chat->messages;
    }
    /* Sides that are whole conversations have the prompt in them, and only a list in `prompt` can add to that. */
    bool are_whole = json_array_size(pair->messages[0]) && !starts_with_assistant(pair->messages[0]);
    bool reads_column = are_whole ? column == COLUMN_PROMPT && !prompt_is_string(reader, column) : column != NO_PROMPT;
    form_begin_chat(reader);
    if (reads_column && !prompt_column_read(reader, column))
        return false;
    if (reads_column && prompt_is_string(reader, column))
        form_add_message(reader, ROLE_USER, pair->prompt.prompt);
    if (are_whole || !json_array_size(chat->messages))
        shared_messages_move(reader->pool, pair);
    if (!json_array_size(chat->messages) && !are_whole)
        return no_shared_prompt_report(reader);
    for (int side = 0; side < PAIR_SIDES; side++)
        if (!side_check(reader, side_columns[side], pair->messages[side]))
            return false;
    return prompt_chat_finish(reader, column);
}

static bool no_pair_report(const FormReader *reader)
{
    const json_t *record = reader->record;
    bool has_side = json_object_get(record, "chosen") || json_object_get(record, "rejected") ||
                    form_column_is_named(reader, COLUMN_CHOSEN) || form_column_is_named(reader, COLUMN_REJECTED);
    if (has_side)
        return missing_column_report(reader, form_column(reader, COLUMN_CHOSEN) ? COLUMN_REJECTED : COLUMN_CHOSEN);
    if (form_column(reader, COLUMN_LABEL) && form_column(reader, COLUMN_COMPLETION))
        return FAIL_INPUT(reader->error,
                          "this record has one completion with a '%s', which is unpaired preference data as for KTO, "
                          "and DPO needs pairs. Join a good and a bad completion of each prompt as 'chosen' and "
                          "'rejected'",
                          form_column_name(reader, COLUMN_LABEL));
    return FAIL_INPUT(reader->error,
                      "this record has no 'chosen' and 'rejected', which DPO needs. Give its source to a stage with "
                      "another objective, or give it columns: {chosen: KEY, rejected: KEY}, where KEY is %s",
                      form_list_keys(reader));
}

bool pair_example_read(Pool *pool, FormSettings settings, json_t *record, PairExample *pair, Error *error)
{
    FormReader reader = {
        .pool = pool, .settings = settings, .record = record, .example = &pair->prompt, .error = error};
    *pair = (PairExample){.prompt.form = FORM_MESSAGES};
    if (!form_has_pair(&reader))
        return no_pair_report(&reader);
    if (!loss_keys_check_record(record, error))
        return false;
    ColumnId column = prompt_column_find(&reader);
    bool is_chat = column != NO_PROMPT && !prompt_is_string(&reader, column);
    for (int side = 0; side < PAIR_SIDES; side++) {
        const json_t *value = form_column(&reader, side_columns[side]);
        is_chat |= value_is_messages(value) || value_is_message(&reader, value);
    }
    return is_chat ? chat_pair_read(&reader, column, pair) : text_pair_read(&reader, column, pair);
}
