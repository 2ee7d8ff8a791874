/* Values from JSON, and back to it as Python's json.dumps writes it. */
#pragma once

#include <jansson.h>

#include "data/jinja/values/value.h"

/* Strings are borrowed, not copied. All that it holds has the origin of `runs`, which may be NULL. But a list with the
 * template's own origin is taken for the messages, whose parts each get theirs. */
Value value_from_json(Jinja *jinja, json_t *json, const struct OriginRun *runs);

typedef struct {
    bool ensure_ascii;
    bool sort_keys;
    Value indent; /* a string, or absent for one line */
    Value comma;
    Value colon;
} JsonStyle;

Value value_to_json(Jinja *jinja, Value value, const JsonStyle *style);
