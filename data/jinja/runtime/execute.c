/* Executes Jinja statements. The `for` statement is in loop.c. */
#include "data/jinja/runtime/interpreter.h"
#include "data/jinja/runtime/loop.h"
#include "data/jinja/values/print.h"

/* A namespace is the only way for a value to outlive an iteration of a loop. */
static void member_assign(Jinja *jinja, JinjaScope *scope, const AstNode *member, Value value)
{
    Value owner = expression_evaluate(jinja, scope, member->children[0]);
    if (owner.kind != VALUE_NAMESPACE)
        jinja_fail(jinja, "only a namespace's members can be set, and this is %s; make one with namespace()",
                   value_kind_name(owner));
    int64_t size = owner.cell->size;
    dict_set(jinja, owner.cell, member->value, value);
    if (!value.is_persistent || owner.cell->size != size)
        jinja->escapes++;
}

void target_assign(Jinja *jinja, JinjaScope *scope, const AstNode *target, Value value)
{
    if (target->kind == AST_NAME) {
        dict_set(jinja, &scope->names, target->value, value);
    } else if (target->kind == AST_MEMBER) {
        member_assign(jinja, scope, target, value);
    } else {
        jinja->operation = "a, b =";
        Value list = value_to_list(jinja, value);
        if (list.size != target->count)
            jinja_fail(jinja, "%d names cannot take %lld values", target->count, (long long)list.size);
        for (int i = 0; i < target->count; i++)
            target_assign(jinja, scope, target->children[i], list.items[i]);
    }
}

static void body_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    for (int i = 0; i < node->count && jinja->loop_control == LOOP_PROCEED; i++)
        statement_execute(jinja, scope, node->children[i]);
}

static void output_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    JinjaMemoryMark mark = jinja_mark(jinja);
    Value value = expression_evaluate(jinja, scope, node->children[0]);
    if (jinja->loop_control == LOOP_PROCEED)
        output_value(jinja, value);
    jinja_reclaim(jinja, mark);
}

static void if_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    for (int i = 0; i < node->count; i += 2) {
        JinjaMemoryMark mark = jinja_mark(jinja);
        bool chosen = !node->children[i] || value_is_truthy(expression_evaluate(jinja, scope, node->children[i]));
        jinja_reclaim(jinja, mark);
        if (chosen) {
            statement_execute(jinja, scope, node->children[i + 1]);
            return;
        }
    }
}

static void set_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value value = expression_evaluate(jinja, scope, node->children[1]);
    if (jinja->loop_control == LOOP_PROCEED)
        target_assign(jinja, scope, node->children[0], value);
}

static void macro_define(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    dict_set(jinja, &scope->names, node->value, value_function(jinja, (JinjaFunction){.macro = node, .scope = scope}));
}

static void generation_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    int32_t outer = jinja->position.generation;
    jinja->last_serial++;
    jinja->position.generation = jinja->last_serial;
    statement_execute(jinja, scope_create(jinja, scope), node->children[0]);
    jinja->position.generation = outer;
}

static void loop_control_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    jinja->loop_control = node->kind == AST_BREAK ? LOOP_BREAK : LOOP_CONTINUE;
}

void statement_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    static void (*const executors[])(Jinja *, JinjaScope *, const AstNode *) = {
        [AST_BODY] = body_execute,
        [AST_OUTPUT] = output_execute,
        [AST_IF] = if_execute,
        [AST_FOR] = loop_execute,
        [AST_SET] = set_execute,
        [AST_MACRO] = macro_define,
        [AST_BREAK] = loop_control_execute,
        [AST_CONTINUE] = loop_control_execute,
        [AST_GENERATION] = generation_execute,
    };
    jinja_enter(jinja);
    executors[node->kind](jinja, scope, node);
    jinja_leave(jinja);
}
