/* What can follow `is`, and the comparison operators. */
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
    {"divisibleby", test_remainder, 0, 1, {"num"}},
    {"sameas", test_same, 0, 1, {"other"}},
    {"in", test_in, true, 1, {"seq"}},
    {"not in", test_in, false, 1, {"seq"}},
    {"==", test_equal, true, 1, {"other"}},
    {"eq", test_equal, true, 1, {"other"}},
    {"equalto", test_equal, true, 1, {"other"}},
    {"!=", test_equal, false, 1, {"other"}},
    {"ne", test_equal, false, 1, {"other"}},
    {"<", test_order, ORDER_LESS, 1, {"other"}},
    {"lt", test_order, ORDER_LESS, 1, {"other"}},
    {"lessthan", test_order, ORDER_LESS, 1, {"other"}},
    {"<=", test_order, ORDER_LESS | ORDER_EQUAL, 1, {"other"}},
    {"le", test_order, ORDER_LESS | ORDER_EQUAL, 1, {"other"}},
    {">", test_order, ORDER_GREATER, 1, {"other"}},
    {"gt", test_order, ORDER_GREATER, 1, {"other"}},
    {"greaterthan", test_order, ORDER_GREATER, 1, {"other"}},
    {">=", test_order, ORDER_GREATER | ORDER_EQUAL, 1, {"other"}},
    {"ge", test_order, ORDER_GREATER | ORDER_EQUAL, 1, {"other"}},
    {0},
};
