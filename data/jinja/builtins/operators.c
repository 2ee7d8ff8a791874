/* Python's operators. The comparison operators are in tests.c, since Jinja2 has them as tests too. */
#include <math.h>

#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/access.h"
#include "data/jinja/values/print.h"
#include "data/jinja/values/strings.h"

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, POWER };

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static double floats_combine(int operation, double a, double b)
{
    switch (operation) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case MULTIPLY:
        return a * b;
    case DIVIDE:
        return a / b;
    case POWER:
        return pow(a, b);
    default:
        break;
    }
    double rest = fmod(a, b);
    bool wraps = rest != 0 && (rest < 0) != (b < 0);
    if (operation == MODULO)
        return copysign(wraps ? rest + b : rest, b);
    double quotient = round((a - rest) / b);
    return copysign(wraps ? quotient - 1 : quotient, a / b);
}

/* Computes a power by squaring. Returns false if it does not fit. */
static bool integer_power(int64_t base, int64_t exponent, int64_t *result)
{
    *result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return false;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return false;
    }
    return true;
}

/* Returns false if the result does not fit. */
static bool integers_combine(int operation, int64_t a, int64_t b, int64_t *result)
{
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    bool wraps = rest != 0 && (rest < 0) != (b < 0);
    switch (operation) {
    case ADD:
        return !__builtin_add_overflow(a, b, result);
    case SUBTRACT:
        return !__builtin_sub_overflow(a, b, result);
    case MULTIPLY:
        return !__builtin_mul_overflow(a, b, result);
    case MODULO:
        *result = wraps ? rest + b : rest;
        return true;
    case FLOOR_DIVIDE:
        ASSERT(b != 0);
        if (b == -1)
            return !__builtin_sub_overflow(0, a, result);
        *result = wraps ? a / b - 1 : a / b;
        return true;
    default:
        return integer_power(a, b, result);
    }
}

static Value numbers_combine(Jinja *jinja, int operation, Value a, Value b)
{
    value_expect(jinja, a, VALUE_DEFINED);
    value_expect(jinja, b, VALUE_DEFINED);
    if ((a.kind | b.kind) & ~VALUE_NUMBER)
        jinja_fail(jinja, "'%s' cannot combine %s with %s", jinja->operation, value_kind_name(a), value_kind_name(b));
    double x = value_to_number(jinja, a);
    double y = value_to_number(jinja, b);
    bool is_division = operation == DIVIDE || operation == FLOOR_DIVIDE || operation == MODULO;
    if ((is_division && y == 0) || (operation == POWER && x == 0 && y < 0))
        jinja_fail(jinja, "division by zero");
    jinja_count_steps(jinja, operation == POWER ? 30 : 2);
    if ((a.kind | b.kind) & VALUE_FLOAT || operation == DIVIDE || (operation == POWER && y < 0)) {
        double real = floats_combine(operation, x, y);
        jinja_count_steps(jinja, operation >= FLOOR_DIVIDE ? 500 : 0); /* fmod works through the exponent bit by bit */
        if (operation == POWER && !isfinite(real))
            jinja_fail(jinja, "'**' has no finite result here");
        return value_float(real);
    }
    int64_t integer = 0;
    if (!integers_combine(operation, a.integer, b.integer, &integer))
        jinja_fail(jinja, "the result of '%s' does not fit in 64 bits", jinja->operation);
    return value_integer(integer);
}

static Value operator_arithmetic(Jinja *jinja, const BuiltinCall *call)
{
    return numbers_combine(jinja, call->variant, call->self, call->arguments[0]);
}

/* -x is x * -1, which also negates a real zero. */
static Value operator_sign(Jinja *jinja, const BuiltinCall *call)
{
    return numbers_combine(jinja, MULTIPLY, value_expect(jinja, call->self, VALUE_NUMBER),
                           value_integer(call->variant));
}

static Value operator_add(Jinja *jinja, const BuiltinCall *call)
{
    Value a = call->self;
    Value b = call->arguments[0];
    if (a.kind != b.kind || !(a.kind & (VALUE_STRING | VALUE_LIST | VALUE_TUPLE)))
        return numbers_combine(jinja, ADD, a, b);
    if (!a.is_markup && !b.is_markup)
        return value_concat(jinja, a, b);
    /* Jinja2 escapes what is added to a safe string even with autoescape off, and some models were trained on that. */
    Value joined = value_concat(jinja, string_escape(jinja, a), string_escape(jinja, b));
    joined.is_markup = true;
    return joined;
}

static Value operator_multiply(Jinja *jinja, const BuiltinCall *call)
{
    Value a = call->self.kind & VALUE_INTEGRAL ? call->arguments[0] : call->self;
    Value b = call->self.kind & VALUE_INTEGRAL ? call->self : call->arguments[0];
    if (!(a.kind & (VALUE_STRING | VALUE_LIST | VALUE_TUPLE) && b.kind & VALUE_INTEGRAL))
        return numbers_combine(jinja, MULTIPLY, a, b);
    Value repeated = value_view(a, 0, 0);
    for (int64_t i = 0; i < b.integer && a.size; i++)
        repeated = value_concat(jinja, repeated, a);
    repeated.is_markup = a.is_markup;
    return repeated;
}

static Value operator_modulo(Jinja *jinja, const BuiltinCall *call)
{
    return call->self.kind == VALUE_STRING ? string_percent(jinja, call->self, call->arguments[0])
                                           : numbers_combine(jinja, MODULO, call->self, call->arguments[0]);
}

static Value operator_concatenate(Jinja *jinja, const BuiltinCall *call)
{
    Value left = value_to_string(jinja, call->self);
    return value_concat(jinja, left, value_to_string(jinja, call->arguments[0]));
}

static Value operator_not(Jinja *jinja, const BuiltinCall *call)
{
    return value_boolean(!value_is_truthy(call->self));
}

static Value operator_attribute(Jinja *jinja, const BuiltinCall *call)
{
    return value_attribute(jinja, call->self, call->arguments[0]);
}

static Value operator_item(Jinja *jinja, const BuiltinCall *call)
{
    return value_item(jinja, call->self, call->arguments[0]);
}

static Value operator_slice(Jinja *jinja, const BuiltinCall *call)
{
    return value_slice(jinja, call->self, call->arguments[0], call->arguments[1], call->arguments[2]);
}

const Builtin jinja_operators[] = {
    {"+", operator_add},
    {"-", operator_arithmetic, SUBTRACT},
    {"*", operator_multiply},
    {"/", operator_arithmetic, DIVIDE},
    {"//", operator_arithmetic, FLOOR_DIVIDE},
    {"%", operator_modulo},
    {"**", operator_arithmetic, POWER},
    {"~", operator_concatenate},
    {"-x", operator_sign, -1},
    {"+x", operator_sign, 1},
    {"not", operator_not},
    {".", operator_attribute},
    {"[]", operator_item},
    {"[:]", operator_slice},
    {0},
};
