/* Values as text: Python's str() and repr(), the % operator and str.format. */
#pragma once

#include "data/jinja/values/value.h"

void output_value(Jinja *jinja, Value value);
Value value_to_string(Jinja *jinja, Value value);

/* Returns `pattern % arguments`, with %s, %r, %d and %f. */
Value string_percent(Jinja *jinja, Value pattern, Value arguments);

/* Returns `pattern.format(...)`, with {}, {0} and {name}. */
Value string_format(Jinja *jinja, Value pattern, Value positional, Value named);
