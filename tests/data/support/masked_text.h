/* Records as a batch holds them, with the trained tokens between « and », and | for an end token. */
#pragma once

#include "tests/data/support/datasets.h"

#define TURN(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define CALL                                                                                                         \
    "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"id\": \"abcdefghi\", \"type\": \"function\", " \
    "\"function\": {\"name\": \"add\", \"arguments\": {\"a\": 1}}}]}"

/* Writes a copy of a fixture's tokenizer that has the templates' special tokens, and returns its folder. */
const char *tokenizer_make(const char *style);

/* A NULL tokenizer is that of bytes. `template` is YAML. */
const char *masked_text(const char *tokenizer, const char *template, const char *record);
const char *chat_masked_text(const char *tokenizer, const char *template, const char *turns);

/* Takes more keys for the source, and returns the error if loading fails. In `record`, ` stands for a quotation mark.
 */
const char *source_masked_text(const char *tokenizer, const char *template, const char *keys, const char *record);
