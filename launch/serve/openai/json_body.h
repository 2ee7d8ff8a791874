/* Parses a request's JSON body and validates it against field tables, with OpenAI's error codes. A field that is null
 * counts as absent. */
#pragma once

#include "core/config/json.h"
#include "core/config/options.h"
#include "data/tokenizers/tokenizer.h"
#include "launch/serve/http/request.h"

/* The handler of a POST. `body` is an object, which is freed when the handler returns. */
typedef bool (*JsonHandler)(HttpRequest *request, json_t *body, Error *error);

/* Parses the body into an object, frees its text, and checks the model that it names. The caller releases `*body`,
 * after a failure too. */
MUST_CHECK bool json_body_parse(HttpRequest *request, bool allows_empty, json_t **body, Error *error);

/* Fails with 404 for any name but that of the served model. */
MUST_CHECK bool json_body_check_model(HttpRequest *request, Text name, Error *error);

/* Fills `target` from those fields of the table that `object` has, each of which must have the right JSON type. It
 * skips FIELD_NODE rows, which the caller reads itself. `parent` is the key of `object`, or NULL for the body. */
MUST_CHECK bool json_body_fill(HttpRequest *request, const char *parent, const json_t *object, const Field *fields,
                               void *target, Error *error);

/* Fills several tables' targets from the body, and rejects any other field unless it cannot change the response. */
MUST_CHECK bool json_body_fill_strict(HttpRequest *request, json_t *body, const OptionGroup *groups, int group_count,
                                      Error *error);

/* Fills `target` from the object under `key`, if there is one, and rejects any other field in that object. */
MUST_CHECK bool json_body_fill_section(HttpRequest *request, const json_t *body, const char *key, const Field *fields,
                                       void *target, Error *error);

/* Sets the error for an unknown field, with the closest of the `known` keys as a suggestion. Returns false. */
bool json_body_fail_unknown(HttpRequest *request, const char *parent, const char *key, StringList known, Error *error);

/* Sets the error for a feature that the server lacks. Returns false. */
bool json_body_fail_unsupported(HttpRequest *request, const char *path, Error *error);

/* Reads a list of token ids, which must lie within the vocabulary. `key` is for the error. */
MUST_CHECK bool json_body_token_ids(HttpRequest *request, const char *key, const json_t *list, Tokens *tokens,
                                    Error *error);
