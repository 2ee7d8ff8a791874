/* Jinja's tests, which follow `is`, and the comparison operators. */
#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/compare.h"

static Value test_kind(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(call->self.kind & call->variant);
}

static Value test_boolean(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static Value test_remainder(Jinja *jinja, const BuiltinCall *call)
{
    Value rest = operator_apply(jinja, "%", call->self, value_or(call->arguments[0], value_integer(2)));
    return value_boolean(value_equal(jinja, rest, value_integer(call->variant)));
}

static Value test_equal(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(value_equal(jinja, call->self, call->arguments[0]) == call->variant);
}

static Value test_order(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(value_order(jinja, call->self, call->arguments[0]) & call->variant);
}

static Value test_in(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(value_contains(jinja, call->arguments[0], call->self) == call->variant);
}

static Value test_same(Jinja *jinja, const BuiltinCall *call)
{
    Value a = call->self;
    Value b = call->arguments[0];
    return value_boolean(a.kind == b.kind && a.kind != VALUE_UNDEFINED && a.integer == b.integer && a.size == b.size);
}

const Builtin jinja_tests[] = {
    {"defined", test_kind, VALUE_DEFINED},
    {"undefined", test_kind, VALUE_UNDEFINED},
    {"none", test_kind, VALUE_NONE},
    {"boolean", test_kind, VALUE_BOOLEAN},
    {"integer", test_kind, VALUE_INTEGER},
    {"float", test_kind, VALUE_FLOAT},
    {"number", test_kind, VALUE_NUMBER},
    {"string", test_kind, VALUE_STRING},
    {"mapping", test_kind, VALUE_DICT},
    {"iterable", test_kind, VALUE_ITERABLE},
    {"sequence", test_kind, VALUE_SIZED & ~VALUE_VIEW},
    {"callable", test_kind, VALUE_FUNCTION | VALUE_UNDEFINED},
    {"true", test_boolean, true},
    {"false", test_boolean, false},
    {"odd", test_remainder, 1},
    {"even", test_remainder, 0},
    {.name = "divisibleby", .run = test_remainder, .variant = 0, .required = 1, .parameters = {"num"}},
    {.name = "sameas", .run = test_same, .variant = 0, .required = 1, .parameters = {"other"}},
    {.name = "in", .run = test_in, .variant = true, .required = 1, .parameters = {"seq"}},
    {.name = "not in", .run = test_in, .variant = false, .required = 1, .parameters = {"seq"}},
    {.name = "==", .run = test_equal, .variant = true, .required = 1, .parameters = {"other"}},
    {.name = "eq", .run = test_equal, .variant = true, .required = 1, .parameters = {"other"}},
    {.name = "equalto", .run = test_equal, .variant = true, .required = 1, .parameters = {"other"}},
    {.name = "!=", .run = test_equal, .variant = false, .required = 1, .parameters = {"other"}},
    {.name = "ne", .run = test_equal, .variant = false, .required = 1, .parameters = {"other"}},
    {.name = "<", .run = test_order, .variant = ORDER_LESS, .required = 1, .parameters = {"other"}},
    {.name = "lt", .run = test_order, .variant = ORDER_LESS, .required = 1, .parameters = {"other"}},
    {.name = "lessthan", .run = test_order, .variant = ORDER_LESS, .required = 1, .parameters = {"other"}},
    {.name = "<=", .run = test_order, .variant = ORDER_LESS | ORDER_EQUAL, .required = 1, .parameters = {"other"}},
    {.name = "le", .run = test_order, .variant = ORDER_LESS | ORDER_EQUAL, .required = 1, .parameters = {"other"}},
    {.name = ">", .run = test_order, .variant = ORDER_GREATER, .required = 1, .parameters = {"other"}},
    {.name = "gt", .run = test_order, .variant = ORDER_GREATER, .required = 1, .parameters = {"other"}},
    {.name = "greaterthan", .run = test_order, .variant = ORDER_GREATER, .required = 1, .parameters = {"other"}},
    {.name = ">=", .run = test_order, .variant = ORDER_GREATER | ORDER_EQUAL, .required = 1, .parameters = {"other"}},
    {.name = "ge", .run = test_order, .variant = ORDER_GREATER | ORDER_EQUAL, .required = 1, .parameters = {"other"}},
    {0},
};
