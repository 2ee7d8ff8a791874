/* String and number literals. Each function reads NUL-terminated source at `*at`, and moves past the literal. */
#pragma once

#include "data/jinja/values/value.h"

Value string_literal_read(Jinja *jinja, const char **at);

/* In `rows.0.1` the digits are indices, so there a number may not have a fraction. */
Value number_literal_read(Jinja *jinja, const char **at, bool may_be_float);
