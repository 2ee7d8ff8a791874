/* The steps that all forms of records share, from a record's columns to an example's texts and chat. */
#pragma once

#include "data/records/forms.h"

typedef struct {
    Pool *pool;
    FormSettings settings;
    json_t *record;
    Example *example;
    Error *error;
} FormReader;

/* Returns NULL if the column is absent or null. */
json_t *form_column(const FormReader *reader, ColumnId column);

/* Returns what the source's files call the column. */
const char *form_column_name(const FormReader *reader, ColumnId column);

/* Whether the source's `columns` gives it a name. */
bool form_column_is_named(const FormReader *reader, ColumnId column);
bool form_column_is_filled(const FormReader *reader, ColumnId column);

/* Whether the record has both `chosen` and `rejected`. */
bool form_has_pair(const FormReader *reader);

/* Lists the record's keys, for an error. */
const char *form_list_keys(const FormReader *reader);

/* An absent column is empty. A table may hold an answer such as 7 as a number. */
MUST_CHECK bool form_read_text(const FormReader *reader, ColumnId column, Text *text);

/* Also refuses an empty cell, since a question that nobody has answered yet would teach the model to say nothing. */
MUST_CHECK bool form_read_reply(const FormReader *reader, ColumnId column, Text *reply);

/* A table holds a list or an object as JSON in a string. */
MUST_CHECK bool form_read_json(const FormReader *reader, ColumnId column, json_t **value);

/* Whether it is a list, or a string that begins like a list of messages in JSON or in Python's notation. */
bool value_is_messages(const json_t *value);

/* Gives the example a new list of messages, to which the next three append. */
void form_begin_chat(const FormReader *reader);
void form_add_message(const FormReader *reader, ChatRole role, Text content);

/* These give messages our keys. In ShareGPT a tool call is a turn of its own, whose text is JSON. */
MUST_CHECK bool form_convert_message(const FormReader *reader, json_t *given);
MUST_CHECK bool form_convert_messages(const FormReader *reader, ColumnId column);

/* Begins a chat with Alpaca's history, and with its instruction and input as the user's turn. */
MUST_CHECK bool form_read_instruction(const FormReader *reader);

/* Adds what goes with the messages in any form. The first `prompt_messages` are not trained on unless they ask for it.
 */
MUST_CHECK bool form_finish_chat(const FormReader *reader, size_t prompt_messages);

/* Refuses a record of strings that has columns which only a chat can take. `subject` names its strings in the error,
 * and `more_columns` follow the instruction in the remedy. */
MUST_CHECK bool form_check_plain(const FormReader *reader, const char *subject, const char *more_columns);

/* Data sets have other names for what the answers rest on, such as `context`. Refuses a record that would lose one.
 * Whoever names a form's columns has chosen among them, and should not be asked. */
MUST_CHECK bool form_check_unread_columns(const FormReader *reader);
