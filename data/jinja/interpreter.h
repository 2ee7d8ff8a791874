/* Runs a template's tree: evaluate.c has the expressions and execute.c the statements. */
#pragma once

#include "data/jinja/syntax.h"

/* A macro's call, a captured block and each turn of a loop have names of their own. An `if` has none. */
typedef struct Scope {
    Value names; /* a dict */
    struct Scope *outer;
} Scope;

Scope *scope_create(Jinja *jinja, Scope *outer);

Value expression_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax);
void statement_run(Jinja *jinja, Scope *scope, const Syntax *syntax);

/* Gives a value to a name, to a namespace's member, or item by item to a tuple of these. */
void target_assign(Jinja *jinja, Scope *scope, const Syntax *target, Value value);
