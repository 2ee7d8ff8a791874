/* The `for` statement and its `loop` variable. */
#pragma once

#include "data/jinja/runtime/interpreter.h"

void loop_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node);
/* Returns an attribute such as loop.index or loop.last. */
Value loop_attribute(Jinja *jinja, struct Loop *loop, Value name);
