/* A request's JSON, read by field tables. A field that is null counts as absent. */
#pragma once

#include "core/json.h"
#include "core/options.h"
#include "data/tokenizer.h"
#include "launch/serve/call.h"

/* The body is an object, which is freed when this returns. */
typedef bool (*BodyReader)(Call *call, json_t *body, Error *error);

/* Parses the body, checks the model that it names, and hands it on. */
MUST_CHECK bool body_read(Call *call, BodyReader read, bool may_be_empty, Error *error);

/* Refuses any name but that of the served model. */
MUST_CHECK bool body_check_model(Call *call, Text name, Error *error);

/* Fills in the fields that are present, except those of FIELD_NODE, which are the caller's to read. Each must have its
 * own JSON type. `parent` is the key of `object`, or NULL for the body itself. */
MUST_CHECK bool body_fill(Call *call, const char *parent, const json_t *object, const Field *fields, void *target,
                          Error *error);

/* The same for the body and several tables. Any other field is refused, unless it cannot change the answer. */
MUST_CHECK bool body_fill_strictly(Call *call, json_t *body, const OptionGroup *groups, int group_count, Error *error);

/* The same for the object under a key, if there is one. Any other field is refused. */
MUST_CHECK bool body_fill_section(Call *call, const json_t *body, const char *key, const Field *fields, void *target,
                                  Error *error);

/* Each refuses a field by its path, and gives false. */
bool body_refuse_unknown(Call *call, const char *parent, const char *key, Names known, Error *error);
bool body_refuse_unsupported(Call *call, const char *path, Error *error);

/* Refuses all but a list of ids within the vocabulary. */
MUST_CHECK bool body_ids(Call *call, const char *key, const json_t *list, Tokens *tokens, Error *error);
