#include "data/jinja/interpreter.h"

Scope *scope_create(Jinja *jinja, Scope *outer)
{
    Scope *scope = JINJA_NEW(jinja, Scope, 1);
    *scope = (Scope){value_empty(VALUE_DICT), outer};
    return scope;
}

static Value child_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax, int index)
{
    return expression_evaluate(jinja, scope, syntax->children[index]);
}

static Value literal_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    return syntax->value;
}

static Value name_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    for (; scope; scope = scope->outer) {
        const Value *found = dict_find(jinja, scope->names, syntax->value);
        if (found)
            return *found;
    }
    const Builtin *global = builtin_find(jinja_globals, syntax->value);
    return global ? value_function(jinja, (Function){global}) : value_undefined(syntax->value);
}

static Value items_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value items = value_array(jinja, syntax->kind == SYNTAX_LIST ? VALUE_LIST : VALUE_TUPLE, syntax->count);
    for (int i = 0; i < syntax->count; i++)
        items.items[i] = child_evaluate(jinja, scope, syntax, i);
    return items;
}

static Value dict_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value pairs = items_evaluate(jinja, scope, syntax);
    Value dict = value_empty(VALUE_DICT);
    jinja->operation = "{key: value}";
    dict_update(jinja, &dict, pairs);
    return dict;
}

/* The operands after `self` are the children from `first` on. */
static Value operator_run(Jinja *jinja, Scope *scope, const Syntax *syntax, Call *call, int first)
{
    for (int i = first; i < syntax->count; i++)
        call->arguments[i - first] = child_evaluate(jinja, scope, syntax, i);
    call->variant = syntax->builtin->variant;
    jinja->line = syntax->line;
    jinja->operation = syntax->builtin->name;
    return syntax->builtin->run(jinja, call);
}

static Value operator_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    return operator_run(jinja, scope, syntax, &(Call){child_evaluate(jinja, scope, syntax, 0)}, 1);
}

/* a < b < c is a < b and b < c. */
static Value comparison_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Call call = {child_evaluate(jinja, scope, syntax, 0)};
    for (int i = 1; i < syntax->count; i++, call.self = call.arguments[0])
        if (!operator_run(jinja, scope, syntax->children[i], &call, 0).integer)
            return value_boolean(false);
    return value_boolean(true);
}

static Value logic_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value left = child_evaluate(jinja, scope, syntax, 0);
    return value_truth(left) == (syntax->kind == SYNTAX_OR) ? left : child_evaluate(jinja, scope, syntax, 1);
}

static Value conditional_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    int chosen = value_truth(child_evaluate(jinja, scope, syntax, 1)) ? 0 : 2;
    return syntax->children[chosen] ? child_evaluate(jinja, scope, syntax, chosen) : value_undefined(value_none());
}

static Value capture_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    int64_t start = jinja->output.size;
    statement_run(jinja, scope_create(jinja, scope), syntax->children[0]);
    return output_capture(jinja, start);
}

typedef struct {
    Value positional;
    Value named;
} Arguments;

static void arguments_name(Jinja *jinja, Arguments *arguments, Value name, Value value)
{
    if (dict_find(jinja, arguments->named, value_expect(jinja, name, VALUE_STRING)))
        jinja_fail(jinja, "the argument '%.*s' is given twice", STRING_SHOWN(name));
    dict_set(jinja, &arguments->named, name, value);
}

static Arguments arguments_evaluate(Jinja *jinja, Scope *scope, const Syntax *call)
{
    Arguments arguments = {value_empty(VALUE_TUPLE), value_empty(VALUE_DICT)};
    for (int i = 1; i < call->count; i++) {
        const Syntax *argument = call->children[i];
        bool plain = argument->kind < SYNTAX_NAMED;
        Value value = expression_evaluate(jinja, scope, plain ? argument : argument->children[0]);
        jinja->operation = argument->kind == SYNTAX_SPREAD ? "*" : "**";
        if (plain)
            list_append(jinja, &arguments.positional, value);
        else if (argument->kind == SYNTAX_NAMED)
            arguments_name(jinja, &arguments, argument->value, value);
        else if (argument->kind == SYNTAX_SPREAD)
            arguments.positional = value_join(jinja, arguments.positional, value_list(jinja, value));
        else
            for (int64_t at = 0; at < value_expect(jinja, value, VALUE_DICT).size; at += 2)
                arguments_name(jinja, &arguments, value.items[at], value.items[at + 1]);
    }
    jinja->line = call->line;
    return arguments;
}

static Value builtin_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value subject = child_evaluate(jinja, scope, syntax, 0);
    Arguments arguments = arguments_evaluate(jinja, scope, syntax);
    BuiltinKind kind = syntax->kind == SYNTAX_FILTER ? BUILTIN_FILTER : BUILTIN_TEST;
    const Builtin *builtin = syntax->builtin ? syntax->builtin : builtin_named(jinja, kind, syntax->value, true);
    /* A captured block that `break` left gives no value. */
    return jinja->flow ? subject : builtin_call(jinja, builtin, subject, arguments.positional, arguments.named);
}

static Value macro_call(Jinja *jinja, const Function *function, Arguments arguments)
{
    const Syntax *macro = function->macro;
    Scope *scope = scope_create(jinja, function->scope);
    int64_t unused = arguments.positional.size + arguments.named.size / 2;
    for (int i = 0; i < macro->count - 1; i++) {
        const Syntax *parameter = macro->children[i];
        const Value *given = i < arguments.positional.size ? &arguments.positional.items[i]
                                                           : dict_find(jinja, arguments.named, parameter->value);
        Value value = given                    ? *given
                      : parameter->children[0] ? child_evaluate(jinja, scope, parameter, 0)
                                               : value_undefined(parameter->value);
        dict_set(jinja, &scope->names, parameter->value, value);
        unused -= given != NULL;
    }
    if (unused)
        jinja_fail(jinja, "the macro '%.*s' was given an argument that it does not take", STRING_SHOWN(macro->value));
    int64_t start = jinja->output.size;
    statement_run(jinja, scope, macro->children[macro->count - 1]);
    return output_capture(jinja, start);
}

static Value call_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    Value callee = child_evaluate(jinja, scope, syntax, 0);
    Arguments arguments = arguments_evaluate(jinja, scope, syntax);
    if (callee.kind == VALUE_UNDEFINED)
        jinja_fail(jinja, "there is no function or method '%.*s' here; docs/chat.md lists those supported",
                   STRING_SHOWN(callee));
    jinja->operation = "()";
    const Function *function = value_expect(jinja, callee, VALUE_FUNCTION).function;
    return function->macro
               ? macro_call(jinja, function, arguments)
               : builtin_call(jinja, function->builtin, function->self, arguments.positional, arguments.named);
}

Value expression_evaluate(Jinja *jinja, Scope *scope, const Syntax *syntax)
{
    static Value (*const rules[])(Jinja *, Scope *, const Syntax *) = {
        [SYNTAX_LITERAL] = literal_evaluate,
        [SYNTAX_NAME] = name_evaluate,
        [SYNTAX_LIST] = items_evaluate,
        [SYNTAX_TUPLE] = items_evaluate,
        [SYNTAX_DICT] = dict_evaluate,
        [SYNTAX_OPERATOR] = operator_evaluate,
        [SYNTAX_COMPARISON] = comparison_evaluate,
        [SYNTAX_AND] = logic_evaluate,
        [SYNTAX_OR] = logic_evaluate,
        [SYNTAX_CONDITIONAL] = conditional_evaluate,
        [SYNTAX_FILTER] = builtin_evaluate,
        [SYNTAX_TEST] = builtin_evaluate,
        [SYNTAX_CALL] = call_evaluate,
        [SYNTAX_CAPTURE] = capture_evaluate,
    };
    jinja->line = syntax->line;
    jinja_enter(jinja);
    Value value = rules[syntax->kind](jinja, scope, syntax);
    jinja_leave(jinja);
    return value;
}
