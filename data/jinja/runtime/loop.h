/* The `for` statement and its `loop` variable. */
#pragma once

#include "data/jinja/runtime/interpreter.h"

void loop_run(Jinja *jinja, JinjaScope *scope, const AstNode *node);
Value loop_attribute(Jinja *jinja, struct Loop *loop, Value name);
