#include "data/jinja/interpreter.h"
#include "data/jinja/loop.h"
#include "data/jinja/print.h"

/* A namespace is the one way for a value to outlive a turn of a loop. */
static void member_assign(Jinja *jinja, Scope *scope, const Syntax *member, Value value)
{
    Value owner = expression_evaluate(jinja, scope, member->children[0]);
    if (owner.kind != VALUE_NAMESPACE)
        jinja_fail(jinja, "only a namespace's members can be set, and this is %s; make one with namespace()",
                   value_kind_name(owner));
    int64_t size = owner.cell->size;
    dict_set(jinja, owner.cell, member->value, value);
    jinja->escapes += !value.lasting || owner.cell->size != size;
}

void target_assign(Jinja *jinja, Scope *scope, const Syntax *target, Value value)
{
    if (target->kind == SYNTAX_NAME) {
        dict_set(jinja, &scope->names, target->value, value);
    } else if (target->kind == SYNTAX_MEMBER) {
        member_assign(jinja, scope, target, value);
    } else {
        jinja->operation = "a, b =";
        Value list = value_list(jinja, value);
        if (list.size != target->count)
            jinja_fail(jinja, "%d names cannot take %lld values", target->count, (long long)list.size);
        for (int i = 0; i < target->count; i++)
            target_assign(jinja, scope, target->children[i], list.items[i]);
    }
}

static void body_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    for (int i = 0; i < syntax->count && jinja->flow == FLOW_ONWARD; i++)
        statement_run(jinja, scope, syntax->children[i]);
}

static void output_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Mark mark = jinja_mark(jinja);
    Value value = expression_evaluate(jinja, scope, syntax->children[0]);
    if (jinja->flow == FLOW_ONWARD)
        output_value(jinja, value);
    jinja_reclaim(jinja, mark);
}

static void if_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    for (int i = 0; i < syntax->count; i += 2) {
        Mark mark = jinja_mark(jinja);
        bool chosen = !syntax->children[i] || value_truth(expression_evaluate(jinja, scope, syntax->children[i]));
        jinja_reclaim(jinja, mark);
        if (chosen) {
            statement_run(jinja, scope, syntax->children[i + 1]);
            return;
        }
    }
}

static void set_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value value = expression_evaluate(jinja, scope, syntax->children[1]);
    if (jinja->flow == FLOW_ONWARD)
        target_assign(jinja, scope, syntax->children[0], value);
}

static void macro_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    dict_set(jinja, &scope->names, syntax->value, value_function(jinja, (Function){.macro = syntax, .scope = scope}));
}

static void generation_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    int32_t outer = jinja->place.generation;
    jinja->place.generation = ++jinja->serial;
    statement_run(jinja, scope_create(jinja, scope), syntax->children[0]);
    jinja->place.generation = outer;
}

static void jump_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    jinja->flow = syntax->kind == SYNTAX_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
}

void statement_run(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    static void (*const rules[])(Jinja *, Scope *, const Syntax *) = {
        [SYNTAX_BODY] = body_run,  [SYNTAX_OUTPUT] = output_run, [SYNTAX_IF] = if_run,
        [SYNTAX_FOR] = loop_run,   [SYNTAX_SET] = set_run,       [SYNTAX_MACRO] = macro_run,
        [SYNTAX_BREAK] = jump_run, [SYNTAX_CONTINUE] = jump_run, [SYNTAX_GENERATION] = generation_run,
    };
    jinja_enter(jinja);
    rules[syntax->kind](jinja, scope, syntax);
    jinja_leave(jinja);
}
