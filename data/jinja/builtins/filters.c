/* The Jinja filters that work on one value: text, numbers, defaults and tojson. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/json.h"
#include "data/jinja/values/print.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

static Value filter_default(Jinja *jinja, const BuiltinCall *call)
{
    bool missing =
        call->self.kind == VALUE_UNDEFINED || (value_is_truthy(call->arguments[1]) && !value_is_truthy(call->self));
    return missing ? value_or(call->arguments[0], string_of("")) : call->self;
}

static Value filter_string(Jinja *jinja, const BuiltinCall *call)
{
    return value_to_string(jinja, call->self);
}

static Value filter_safe(Jinja *jinja, const BuiltinCall *call)
{
    Value string = value_to_string(jinja, call->self);
    string.is_markup = true;
    return string;
}

static Value filter_escape(Jinja *jinja, const BuiltinCall *call)
{
    return string_escape(jinja, value_to_string(jinja, call->self));
}

static Value filter_trim(Jinja *jinja, const BuiltinCall *call)
{
    return string_strip(jinja, value_to_string(jinja, call->self), call->arguments[0], SIDE_BOTH);
}

static Value filter_recase(Jinja *jinja, const BuiltinCall *call)
{
    return string_recase(jinja, value_to_string(jinja, call->self), (LetterCase)call->variant);
}

static Value filter_replace(Jinja *jinja, const BuiltinCall *call)
{
    const Value *arguments = call->arguments;
    int64_t max_count = arguments[2].kind & VALUE_NOT_NONE ? value_to_integer(jinja, arguments[2]) : -1;
    return string_replace(jinja, value_to_string(jinja, call->self), value_to_string(jinja, arguments[0]),
                          value_to_string(jinja, arguments[1]), max_count);
}

static Value filter_format(Jinja *jinja, const BuiltinCall *call)
{
    if (call->arguments[1].size)
        jinja_fail(jinja, "'format' takes no named arguments here; give them in order");
    return string_percent(jinja, value_to_string(jinja, call->self), call->arguments[0]);
}

/* An indent is given as a string, or as a number of spaces. */
static Value indent_string(Jinja *jinja, Value width)
{
    return width.kind == VALUE_STRING ? width : operator_apply(jinja, "*", string_of(" "), width);
}

static Value filter_indent(Jinja *jinja, const BuiltinCall *call)
{
    Value indent = indent_string(jinja, value_or(call->arguments[0], value_integer(4)));
    Value ended = value_concat(jinja, value_expect(jinja, call->self, VALUE_STRING), string_of("\n"));
    Value lines = string_lines(jinja, ended, false);
    bool indents_first = value_is_truthy(call->arguments[1]);
    bool indents_blank = value_is_truthy(call->arguments[2]);
    for (int64_t i = 0; i < lines.size; i++) {
        bool indents = i == 0 ? indents_first : lines.items[i].size || indents_blank;
        if (indents)
            lines.items[i] = value_concat(jinja, indent, lines.items[i]);
    }
    return strings_join(jinja, lines, string_of("\n"));
}

static Value filter_tojson(Jinja *jinja, const BuiltinCall *call)
{
    const Value *arguments = call->arguments;
    JsonStyle style = {.ensure_ascii = value_is_truthy(arguments[0]),
                       .sort_keys = value_is_truthy(arguments[3]),
                       .comma = string_of(", "),
                       .colon = string_of(": ")};
    if (arguments[1].kind & VALUE_NOT_NONE) {
        style.indent = indent_string(jinja, arguments[1]);
        style.comma = string_of(",");
    }
    if (arguments[2].kind & VALUE_NOT_NONE) {
        Value separators = value_to_list(jinja, arguments[2]);
        if (separators.size != 2)
            jinja_fail(jinja, "'tojson' needs two separators, as in (',', ':')");
        style.comma = value_expect(jinja, separators.items[0], VALUE_STRING);
        style.colon = value_expect(jinja, separators.items[1], VALUE_STRING);
    }
    return value_to_json(jinja, call->self, &style);
}

/* Returns a NUL-terminated copy for strtod or strtoll, without the outer spaces and the underscores that Python allows.
 */
static Value numeral_clean(Jinja *jinja, Value string)
{
    string = string_strip(jinja, string, value_none(), SIDE_BOTH);
    jinja_count_steps(jinja, 100 + 4 * string.size);
    int64_t start = jinja->output.size;
    const unsigned char *bytes = (const unsigned char *)string.bytes;
    for (int64_t at = 0; at < string.size; at++) {
        bool is_between_digits = at > 0 && at + 1 < string.size && isdigit(bytes[at - 1]) && isdigit(bytes[at + 1]);
        if (bytes[at] != '_' || !is_between_digits)
            output_bytes(jinja, string.bytes + at, 1);
    }
    return output_capture(jinja, start);
}

static Value filter_float(Jinja *jinja, const BuiltinCall *call)
{
    if (value_expect(jinja, call->self, VALUE_DEFINED).kind & VALUE_NUMBER)
        return value_float(value_to_number(jinja, call->self));
    Value numeral = call->self.kind == VALUE_STRING ? numeral_clean(jinja, call->self) : string_of("");
    char *end = NULL;
    double real = strtod(numeral.bytes, &end);
    bool valid = numeral.size && end == numeral.bytes + numeral.size && !strpbrk(numeral.bytes, "xX(");
    return valid ? value_float(real) : value_or(call->arguments[0], value_float(0));
}

static Value filter_int(Jinja *jinja, const BuiltinCall *call)
{
    if (call->self.kind & VALUE_INTEGRAL)
        return value_integer(call->self.integer);
    int64_t base = value_to_integer(jinja, value_or(call->arguments[1], value_integer(10)));
    if (call->self.kind == VALUE_STRING && base >= 2 && base <= 36) {
        Value numeral = numeral_clean(jinja, call->self);
        char *end = NULL;
        errno = 0;
        int64_t integer = strtoll(numeral.bytes, &end, (int)base);
        if (numeral.size && end == numeral.bytes + numeral.size && errno == 0)
            return value_integer(integer);
    }
    double real = filter_float(jinja, &(BuiltinCall){call->self, {value_float(NAN)}}).real;
    if (!isfinite(real))
        return value_or(call->arguments[0], value_integer(0));
    if (fabs(real) >= 0x1p63)
        jinja_fail(jinja, "the result of 'int' does not fit in 64 bits");
    return value_integer((int64_t)real);
}

static Value filter_abs(Jinja *jinja, const BuiltinCall *call)
{
    return operator_apply(jinja, signbit(value_to_number(jinja, call->self)) ? "-x" : "+x", call->self, value_none());
}

static Value filter_round(Jinja *jinja, const BuiltinCall *call)
{
    double real = value_to_number(jinja, call->self);
    int64_t decimals = value_to_integer(jinja, value_or(call->arguments[0], value_integer(0)));
    Value method = value_or(call->arguments[1], string_of("common"));
    bool directed = string_is(method, "ceil") || string_is(method, "floor");
    if (decimals < 0 || decimals > 20 || !(directed || string_is(method, "common")))
        jinja_fail(jinja, "'round' takes 0 to 20 decimals, and the method 'common', 'ceil' or 'floor'");
    double scale = pow(10, (double)decimals);
    if (directed) /* Python goes through an integer, which has no negative zero */
        return value_float((string_is(method, "ceil") ? ceil(real * scale) : floor(real * scale)) / scale + 0.0);
    if (call->self.kind & VALUE_INTEGRAL)
        return value_integer(call->self.integer);
    int64_t start = jinja->output.size;
    output_format(jinja, "%.*f", (int)decimals, real);
    return filter_float(jinja, &(BuiltinCall){output_capture(jinja, start)});
}

const Builtin jinja_filters[] = {
    {.name = "default", .run = filter_default, .variant = 0, .required = 0, .parameters = {"default_value", "boolean"}},
    {.name = "d", .run = filter_default, .variant = 0, .required = 0, .parameters = {"default_value", "boolean"}},
    {"string", filter_string},
    {"safe", filter_safe},
    {"escape", filter_escape},
    {"e", filter_escape},
    {.name = "trim", .run = filter_trim, .variant = 0, .required = 0, .parameters = {"chars"}},
    {"lower", filter_recase, CASE_LOWER},
    {"upper", filter_recase, CASE_UPPER},
    {"capitalize", filter_recase, CASE_CAPITALIZE},
    {"title", filter_recase, CASE_WORDS},
    {.name = "replace", .run = filter_replace, .variant = 0, .required = 2, .parameters = {"old", "new", "count"}},
    {.name = "format", .run = filter_format, .variant = 0, .required = VARIADIC},
    {.name = "indent", .run = filter_indent, .variant = 0, .required = 0, .parameters = {"width", "first", "blank"}},
    {.name = "tojson",
     .run = filter_tojson,
     .variant = 0,
     .required = 0,
     .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {.name = "float", .run = filter_float, .variant = 0, .required = 0, .parameters = {"default"}},
    {.name = "int", .run = filter_int, .variant = 0, .required = 0, .parameters = {"default", "base"}},
    {"abs", filter_abs},
    {.name = "round", .run = filter_round, .variant = 0, .required = 0, .parameters = {"precision", "method"}},
    {0},
};
