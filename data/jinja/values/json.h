/* Converts JSON to values, and values to JSON as Python's json.dumps writes it, for the `tojson` filter. */
#pragma once

#include <jansson.h>

#include "data/jinja/values/value.h"

/* Strings are borrowed, not copied. Everything in the value gets the origin of `runs`, which may be NULL. The exception
 * is a list with ORIGIN_TEMPLATE: that is the messages, whose members each get their own origin. */
Value value_from_json(Jinja *jinja, json_t *json, const struct OriginRun *runs);

typedef struct {
    bool ensure_ascii;
    bool sort_keys;
    Value indent; /* a string, or absent for one line */
    Value comma;
    Value colon;
} JsonStyle;

Value value_to_json(Jinja *jinja, Value value, const JsonStyle *style);
