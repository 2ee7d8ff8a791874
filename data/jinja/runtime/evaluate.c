/* Evaluates Jinja expressions. */
#include "data/jinja/runtime/interpreter.h"

JinjaScope *scope_create(Jinja *jinja, JinjaScope *outer)
{
    JinjaScope *scope = JINJA_NEW(jinja, JinjaScope, 1);
    *scope = (JinjaScope){value_empty(VALUE_DICT), outer};
    return scope;
}

static Value child_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node, int index)
{
    return expression_evaluate(jinja, scope, node->children[index]);
}

static Value literal_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    return node->value;
}

static Value name_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    for (; scope; scope = scope->outer) {
        const Value *found = dict_find(jinja, scope->names, node->value);
        if (found)
            return *found;
    }
    const Builtin *global = builtin_find(jinja_globals, node->value);
    return global ? value_function(jinja, (JinjaFunction){global}) : value_undefined(node->value);
}

static Value items_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value items = value_array(jinja, node->kind == AST_LIST ? VALUE_LIST : VALUE_TUPLE, node->count);
    for (int i = 0; i < node->count; i++)
        items.items[i] = child_evaluate(jinja, scope, node, i);
    return items;
}

static Value dict_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value pairs = items_evaluate(jinja, scope, node);
    Value dict = value_empty(VALUE_DICT);
    jinja->operation = "{key: value}";
    dict_update(jinja, &dict, pairs);
    return dict;
}

/* The operands after `self` are the children from `first` on. */
static Value operator_run(Jinja *jinja, JinjaScope *scope, const AstNode *node, BuiltinCall *call, int first)
{
    for (int i = first; i < node->count; i++)
        call->arguments[i - first] = child_evaluate(jinja, scope, node, i);
    call->variant = node->builtin->variant;
    jinja->line = node->line;
    jinja->operation = node->builtin->name;
    return node->builtin->run(jinja, call);
}

static Value operator_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    return operator_run(jinja, scope, node, &(BuiltinCall){child_evaluate(jinja, scope, node, 0)}, 1);
}

/* a < b < c means a < b and b < c. */
static Value comparison_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    BuiltinCall call = {.self = child_evaluate(jinja, scope, node, 0)};
    for (int i = 1; i < node->count; i++) {
        if (!operator_run(jinja, scope, node->children[i], &call, 0).integer)
            return value_boolean(false);
        call.self = call.arguments[0];
    }
    return value_boolean(true);
}

static Value logic_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value left = child_evaluate(jinja, scope, node, 0);
    bool short_circuits = value_is_truthy(left) == (node->kind == AST_OR);
    return short_circuits ? left : child_evaluate(jinja, scope, node, 1);
}

static Value conditional_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    enum { THEN, CONDITION, OTHERWISE };
    int chosen = value_is_truthy(child_evaluate(jinja, scope, node, CONDITION)) ? THEN : OTHERWISE;
    return node->children[chosen] ? child_evaluate(jinja, scope, node, chosen) : value_undefined(value_none());
}

static Value capture_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    int64_t start = jinja->output.size;
    statement_execute(jinja, scope_create(jinja, scope), node->children[0]);
    return output_capture(jinja, start);
}

typedef struct {
    Value positional;
    Value named;
} CallArguments;

static void keyword_argument_add(Jinja *jinja, CallArguments *arguments, Value name, Value value)
{
    if (dict_find(jinja, arguments->named, value_expect(jinja, name, VALUE_STRING)))
        jinja_fail(jinja, "the argument '%.*s' is given twice", STRING_PRINTF_ARGS(name));
    dict_set(jinja, &arguments->named, name, value);
}

static CallArguments arguments_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *call)
{
    CallArguments arguments = {value_empty(VALUE_TUPLE), value_empty(VALUE_DICT)};
    for (int i = 1; i < call->count; i++) {
        const AstNode *argument = call->children[i];
        bool is_positional = argument->kind < AST_KEYWORD;
        Value value = expression_evaluate(jinja, scope, is_positional ? argument : argument->children[0]);
        jinja->operation = argument->kind == AST_STAR_ARGS ? "*" : "**";
        if (is_positional)
            list_append(jinja, &arguments.positional, value);
        else if (argument->kind == AST_KEYWORD)
            keyword_argument_add(jinja, &arguments, argument->value, value);
        else if (argument->kind == AST_STAR_ARGS)
            arguments.positional = value_concat(jinja, arguments.positional, value_to_list(jinja, value));
        else
            for (int64_t at = 0; at < value_expect(jinja, value, VALUE_DICT).size; at += 2)
                keyword_argument_add(jinja, &arguments, value.items[at], value.items[at + 1]);
    }
    jinja->line = call->line;
    return arguments;
}

static Value builtin_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value subject = child_evaluate(jinja, scope, node, 0);
    CallArguments arguments = arguments_evaluate(jinja, scope, node);
    BuiltinKind kind = node->kind == AST_FILTER ? BUILTIN_FILTER : BUILTIN_TEST;
    const Builtin *builtin = node->builtin ? node->builtin : builtin_lookup(jinja, kind, node->value, true);
    /* A captured block that `break` left gives no value. */
    return jinja->loop_control ? subject : builtin_call(jinja, builtin, subject, arguments.positional, arguments.named);
}

static Value macro_call(Jinja *jinja, const JinjaFunction *function, CallArguments arguments)
{
    const AstNode *macro = function->macro;
    JinjaScope *scope = scope_create(jinja, function->scope);
    int64_t unused = arguments.positional.size + arguments.named.size / 2;
    for (int i = 0; i < macro->count - 1; i++) {
        const AstNode *parameter = macro->children[i];
        const Value *given = i < arguments.positional.size ? &arguments.positional.items[i]
                                                           : dict_find(jinja, arguments.named, parameter->value);
        Value value = value_undefined(parameter->value);
        if (given) {
            value = *given;
            unused--;
        } else if (parameter->children[0]) {
            value = child_evaluate(jinja, scope, parameter, 0);
        }
        dict_set(jinja, &scope->names, parameter->value, value);
    }
    if (unused)
        jinja_fail(jinja, "the macro '%.*s' was given an argument that it does not take",
                   STRING_PRINTF_ARGS(macro->value));
    int64_t start = jinja->output.size;
    statement_execute(jinja, scope, macro->children[macro->count - 1]);
    return output_capture(jinja, start);
}

static Value call_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value callee = child_evaluate(jinja, scope, node, 0);
    CallArguments arguments = arguments_evaluate(jinja, scope, node);
    if (callee.kind == VALUE_UNDEFINED)
        jinja_fail(jinja,
                   "there is no function or method '%.*s' here; docs/reference/chat-templates.md lists those supported",
                   STRING_PRINTF_ARGS(callee));
    jinja->operation = "()";
    const JinjaFunction *function = value_expect(jinja, callee, VALUE_FUNCTION).function;
    return function->macro
               ? macro_call(jinja, function, arguments)
               : builtin_call(jinja, function->builtin, function->self, arguments.positional, arguments.named);
}

Value expression_evaluate(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    static Value (*const evaluators[])(Jinja *, JinjaScope *, const AstNode *) = {
        [AST_LITERAL] = literal_evaluate,
        [AST_NAME] = name_evaluate,
        [AST_LIST] = items_evaluate,
        [AST_TUPLE] = items_evaluate,
        [AST_DICT] = dict_evaluate,
        [AST_OPERATOR] = operator_evaluate,
        [AST_COMPARISON] = comparison_evaluate,
        [AST_AND] = logic_evaluate,
        [AST_OR] = logic_evaluate,
        [AST_CONDITIONAL] = conditional_evaluate,
        [AST_FILTER] = builtin_evaluate,
        [AST_TEST] = builtin_evaluate,
        [AST_CALL] = call_evaluate,
        [AST_CAPTURE] = capture_evaluate,
    };
    jinja->line = node->line;
    jinja_enter(jinja);
    Value value = evaluators[node->kind](jinja, scope, node);
    jinja_leave(jinja);
    return value;
}
