/* Searching, splitting and joining strings, as Python does. Offsets count bytes. */
#pragma once

#include "data/jinja/values/value.h"

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } StringSide;

bool string_has_at(Jinja *jinja, Value string, int64_t at, Value part);

/* Returns the offset of the first occurrence from that side, or -1. */
int64_t string_find(Jinja *jinja, Value string, Value part, StringSide side);

/* Removes any of `characters`, or white space if that is absent or none. */
Value string_strip(Jinja *jinja, Value string, Value characters, StringSide sides);

/* Splits at most `max_count` times, or everywhere if that is negative. Without a separator, it splits at runs of white
 * space. */
Value string_split(Jinja *jinja, Value string, Value separator, int64_t max_count, StringSide side);

Value string_lines(Jinja *jinja, Value string, bool keep_ends);
Value string_replace(Jinja *jinja, Value string, Value old, Value replacement, int64_t max_count);
Value strings_join(Jinja *jinja, Value list, Value separator);

/* Escapes HTML's special characters, unless the string is safe already. */
Value string_escape(Jinja *jinja, Value string);
