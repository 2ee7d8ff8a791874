/* A request's JSON, read by field tables. A field that is null counts as absent. */
#pragma once

#include "core/options.h"
#include "data/tokenizer.h"
#include "launch/serve/call.h"

/* The body is an object, which is freed when this returns. */
typedef bool (*BodyReader)(Call *call, json_t *body, Error *error);

/* Parses the body, checks the model that it names, and hands it on. */
MUST_CHECK bool body_read(Call *call, BodyReader read, bool may_be_empty, Error *error);

/* NULL if it is absent. */
json_t *body_get(const json_t *object, const char *key);

/* Fills in the fields that are present, except those of FIELD_NODE, which are the caller's to read. */
MUST_CHECK bool body_fill(const json_t *object, const Field *fields, void *target, Error *error);

/* The same for several tables. Any other field is refused, unless it cannot change the answer. */
MUST_CHECK bool body_fill_strictly(json_t *body, const OptionGroup *groups, int group_count, Error *error);

/* A view of a JSON string. */
static inline Text body_text(const json_t *string)
{
    return (Text){(char *)json_string_value(string), (int64_t)json_string_length(string)};
}

/* Refuses all but a list of ids within the vocabulary. */
MUST_CHECK bool body_ids(Call *call, const char *key, const json_t *list, Tokens *tokens, Error *error);
