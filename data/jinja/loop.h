/* The `for` statement and its `loop` variable. */
#pragma once

#include "data/jinja/interpreter.h"

void loop_run(Jinja *jinja, Scope *scope, const Syntax *syntax);
Value loop_attribute(Jinja *jinja, struct Loop *loop, Value name);
