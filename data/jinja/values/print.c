/* Prints values as Python does. */
#include "data/jinja/values/print.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

static void output_repr(Jinja *jinja, Value value);

/* Writes the fewest digits that read back the same, with an exponent only below 1e-4 and from 1e16. */
static void output_float(Jinja *jinja, double real)
{
    if (!isfinite(real)) {
        const char *infinity = real < 0 ? "-inf" : "inf";
        output_text(jinja, isnan(real) ? "nan" : infinity);
        return;
    }
    char text[32];
    int decimals = -1;
    do {
        jinja_count_steps(jinja, 100);
        decimals++;
        snprintf(text, sizeof text, "%.*e", decimals, real);
    } while (strtod(text, NULL) != real);
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        output_text(jinja, text);
    else
        output_format(jinja, "%.*f", (int)max_i64(1, decimals - exponent), real);
}

static void output_quoted(Jinja *jinja, Value string)
{
    bool has_single = string_find(jinja, string, string_of("'"), SIDE_LEFT) >= 0;
    char quote = has_single && string_find(jinja, string, string_of("\""), SIDE_LEFT) < 0 ? '"' : '\'';
    jinja_count_steps(jinja, 2 * string.size);
    output_text(jinja, string.is_markup ? "Markup(" : "");
    output_character(jinja, quote);
    TextOrigin saved_origin = jinja->output_origin;
    for (int64_t at = 0; at < string.size; at = string_next(string, at)) {
        int32_t character = string_character(string, at);
        output_origin_follow(jinja, string, at);
        if (character == quote || character == '\\')
            output_format(jinja, "\\%c", character);
        else if (character == '\n')
            output_text(jinja, "\\n");
        else if (character == '\r')
            output_text(jinja, "\\r");
        else if (character == '\t')
            output_text(jinja, "\\t");
        else if (character_is(character, CLASS_UNPRINTABLE))
            output_escape(jinja, character);
        else
            output_character(jinja, character);
    }
    jinja->output_origin = saved_origin;
    output_character(jinja, quote);
    output_text(jinja, string.is_markup ? ")" : "");
}

static void output_items(Jinja *jinja, Value value)
{
    static const struct {
        ValueKind kind;
        const char *open;
        const char *close;
    } forms[] = {
        {VALUE_LIST, "[", "]"},
        {VALUE_TUPLE, "(", ")"},
        {VALUE_DICT, "{", "}"},
        {VALUE_KEYS, "dict_keys([", "])"},
        {VALUE_VALUES, "dict_values([", "])"},
        {VALUE_ITEMS, "dict_items([", "])"},
    };
    int form = 0;
    while (form < COUNT_OF(forms) && forms[form].kind != value.kind)
        form++;
    if (form == COUNT_OF(forms))
        jinja_fail(jinja, "%s cannot be written as text%s", value_kind_name(value),
                   value.kind & VALUE_ITERABLE ? "; add '| list'" : "");
    jinja_enter(jinja);
    output_text(jinja, forms[form].open);
    for (int64_t i = 0; i < value.size; i++) {
        const char *separator = value.kind == VALUE_DICT && i % 2 ? ": " : ", ";
        output_text(jinja, i > 0 ? separator : "");
        output_repr(jinja, value.items[i]);
    }
    output_text(jinja, value.kind == VALUE_TUPLE && value.size == 1 ? ",)" : forms[form].close);
    jinja_leave(jinja);
}

static void output_repr(Jinja *jinja, Value value)
{
    TextOrigin saved_origin = jinja->output_origin;
    if (value.kind != VALUE_STRING)
        output_origin_follow(jinja, value, 0);
    if (value.kind == VALUE_STRING)
        output_quoted(jinja, value);
    else if (value.kind == VALUE_INTEGER)
        output_format(jinja, "%lld", (long long)value.integer);
    else if (value.kind == VALUE_FLOAT)
        output_float(jinja, value.real);
    else if (value.kind == VALUE_BOOLEAN)
        output_text(jinja, value.integer ? "True" : "False");
    else if (value.kind & (VALUE_NONE | VALUE_UNDEFINED))
        output_text(jinja, value.kind == VALUE_NONE ? "None" : "Undefined");
    else
        output_items(jinja, value);
    jinja->output_origin = saved_origin;
}

void output_value(Jinja *jinja, Value value)
{
    if (value.kind == VALUE_STRING)
        output_string(jinja, value);
    else if (value.kind != VALUE_UNDEFINED)
        output_repr(jinja, value);
}

Value value_to_string(Jinja *jinja, Value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    int64_t start = jinja->output.size;
    output_value(jinja, value);
    return output_capture(jinja, start);
}

/* Reads up to two digits at `*at`. Returns their value, or -1 if there is none. */
static int digits_read(Value pattern, int64_t *at)
{
    int number = -1;
    for (int i = 0; i < 2 && *at < pattern.size && isdigit((unsigned char)pattern.bytes[*at]); i++)
        number = 10 * (number < 0 ? 0 : number) + pattern.bytes[(*at)++] - '0';
    return number;
}

/* Writes one argument as the conversion after a '%' says, and returns the offset of that conversion's letter. */
static int64_t output_conversion(Jinja *jinja, Value pattern, int64_t at, Value argument)
{
    bool zeros = string_has_at(jinja, pattern, at, string_of("0"));
    int width = (int)max_i64(0, digits_read(pattern, &at));
    bool has_point = string_has_at(jinja, pattern, at, string_of("."));
    if (has_point)
        at++;
    int decimals = has_point ? (int)max_i64(0, digits_read(pattern, &at)) : 6;
    int letter = at < pattern.size ? pattern.bytes[at] : 0;
    if (letter == 'f')
        output_format(jinja, zeros ? "%0*.*f" : "%*.*f", width, decimals, value_to_number(jinja, argument));
    else if (letter == 'd' && !has_point && argument.kind == VALUE_FLOAT && isfinite(argument.real))
        output_format(jinja, zeros ? "%0*.0f" : "%*.0f", width, trunc(argument.real) + 0.0);
    else if (letter == 'd' && !has_point)
        output_format(jinja, zeros ? "%0*lld" : "%*lld", width, (long long)value_to_integer(jinja, argument));
    else if (letter == 's' && !has_point && !width)
        output_value(jinja, argument);
    else if (letter == 'r' && !has_point && !width)
        output_repr(jinja, argument);
    else
        jinja_fail(jinja, "'%.*s' has a conversion that is not supported; use %%s, %%r, %%d or %%f",
                   STRING_PRINTF_ARGS(pattern));
    return at;
}

Value string_percent(Jinja *jinja, Value pattern, Value arguments)
{
    Value list = arguments.kind == VALUE_TUPLE ? arguments : (Value){.items = &arguments, .size = 1};
    int64_t start = jinja->output.size;
    int64_t used = 0;
    for (int64_t at = 0; at < pattern.size; at++) {
        bool is_percent = pattern.bytes[at] == '%';
        if (is_percent)
            at++;
        if (!is_percent || string_has_at(jinja, pattern, at, string_of("%"))) {
            output_string(jinja, value_view(pattern, at, at + 1));
            continue;
        }
        if (used < list.size)
            at = output_conversion(jinja, pattern, at, list.items[used]);
        used++;
    }
    if (used != list.size)
        jinja_fail(jinja, "'%.*s' takes %lld values and was given %lld", STRING_PRINTF_ARGS(pattern), (long long)used,
                   (long long)list.size);
    return output_capture(jinja, start);
}

Value string_format(Jinja *jinja, Value pattern, Value positional, Value named)
{
    int64_t start = jinja->output.size;
    for (int64_t at = 0, unnumbered = 0; at < pattern.size; at++) {
        Value here = value_view(pattern, at, at + 1);
        bool is_brace = string_is(here, "{") || string_is(here, "}");
        if (is_brace)
            at++;
        /* A doubled brace stands for itself. */
        if (!is_brace || string_has_at(jinja, pattern, at, here)) {
            output_string(jinja, here);
            continue;
        }
        int64_t end = at + string_find(jinja, value_view(pattern, at, pattern.size), string_of("}"), SIDE_LEFT);
        Value name = value_view(pattern, at, end);
        int64_t index = at == end ? unnumbered++ : digits_read(pattern, &at);
        const Value *field =
            at == end && index < positional.size ? &positional.items[index] : dict_find(jinja, named, name);
        if (!field || end < at || string_is(here, "}"))
            jinja_fail(jinja, "'%.*s' has a field that no argument fills; use {}, {0} or {name}",
                       STRING_PRINTF_ARGS(pattern));
        output_value(jinja, *field);
        at = end;
    }
    return output_capture(jinja, start);
}
