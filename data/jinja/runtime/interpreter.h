/* Runs a template's syntax tree. evaluate.c has the expressions, and execute.c the statements. */
#pragma once

#include "data/jinja/parser/ast.h"

/* Each macro call, captured block and loop iteration has a scope of its own. An `if` has none. */
typedef struct JinjaScope {
    Value names; /* a dict of the variables */
    struct JinjaScope *outer;
} JinjaScope;

JinjaScope *scope_create(Jinja *jinja, JinjaScope *outer);

Value expression_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node);
void statement_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node);

/* Assigns to a name or to a namespace's attribute, or unpacks the value into a tuple of these. */
void target_assign(Jinja *jinja, JinjaScope *scope, const AstNode *target, Value value);
