/* A request's JSON, read by field tables. A field that is null counts as absent. */
#pragma once

#include "core/config/json.h"
#include "core/config/options.h"
#include "data/tokenizers/tokenizer.h"
#include "launch/serve/http/request.h"

/* The body is an object, which is freed when this returns. */
typedef bool (*JsonHandler)(HttpRequest *request, json_t *body, Error *error);

/* Parses the body, checks the model that it names, and hands it on. */
MUST_CHECK bool json_body_parse(HttpRequest *request, JsonHandler read, bool may_be_empty, Error *error);

/* Refuses any name but that of the served model. */
MUST_CHECK bool json_body_check_model(HttpRequest *request, Text name, Error *error);

/* Fills in the fields that are present, except those of FIELD_NODE, which are the caller's to read. Each must have its
 * own JSON type. `parent` is the key of `object`, or NULL for the body itself. */
MUST_CHECK bool json_body_fill(HttpRequest *request, const char *parent, const json_t *object, const Field *fields,
                               void *target, Error *error);

/* The same for the body and several tables. Any other field is refused, unless it cannot change the answer. */
MUST_CHECK bool json_body_fill_strict(HttpRequest *request, json_t *body, const OptionGroup *groups, int group_count,
                                      Error *error);

/* The same for the object under a key, if there is one. Any other field is refused. */
MUST_CHECK bool json_body_fill_section(HttpRequest *request, const json_t *body, const char *key, const Field *fields,
                                       void *target, Error *error);

/* Each refuses a field by its path, and gives false. */
bool json_body_fail_unknown(HttpRequest *request, const char *parent, const char *key, StringList known, Error *error);
bool json_body_fail_unsupported(HttpRequest *request, const char *path, Error *error);

/* Refuses all but a list of ids within the vocabulary. */
MUST_CHECK bool json_body_token_ids(HttpRequest *request, const char *key, const json_t *list, Tokens *tokens,
                                    Error *error);
