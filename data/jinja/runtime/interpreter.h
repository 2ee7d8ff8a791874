/* Runs a template's tree: evaluate.c has the expressions and execute.c the statements. */
#pragma once

#include "data/jinja/parser/ast.h"

/* A macro's call, a captured block and each turn of a loop have names of their own. An `if` has none. */
typedef struct JinjaScope {
    Value names; /* a dict */
    struct JinjaScope *outer;
} JinjaScope;

JinjaScope *scope_create(Jinja *jinja, JinjaScope *outer);

Value expression_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node);
void statement_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node);

/* Gives a value to a name, to a namespace's member, or item by item to a tuple of these. */
void target_assign(Jinja *jinja, JinjaScope *scope, const AstNode *target, Value value);
