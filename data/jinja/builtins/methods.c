/* The Python methods of strings, lists and dicts that Jinja2's sandbox allows. */
#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/access.h"
#include "data/jinja/values/compare.h"
#include "data/jinja/values/print.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

static Value argument_string(Jinja *jinja, const BuiltinCall *call, int index)
{
    return value_expect(jinja, call->arguments[index], VALUE_STRING);
}

static int64_t argument_limit(Jinja *jinja, const BuiltinCall *call, int index)
{
    return value_to_integer(jinja, value_or(call->arguments[index], value_integer(-1)));
}

static Value method_strip(Jinja *jinja, const BuiltinCall *call)
{
    return string_strip(jinja, call->self, call->arguments[0], (StringSide)call->variant);
}

static Value method_split(Jinja *jinja, const BuiltinCall *call)
{
    return string_split(jinja, call->self, call->arguments[0], argument_limit(jinja, call, 1),
                        (StringSide)call->variant);
}

static Value method_splitlines(Jinja *jinja, const BuiltinCall *call)
{
    return string_lines(jinja, call->self, value_to_integer(jinja, value_or(call->arguments[0], value_integer(0))));
}

static Value method_partition(Jinja *jinja, const BuiltinCall *call)
{
    Value separator = argument_string(jinja, call, 0);
    Value pieces = string_split(jinja, call->self, separator, 1, (StringSide)call->variant);
    Value parts = value_array(jinja, VALUE_TUPLE, 3);
    bool found = pieces.size == 2;
    parts.items[0] = found || call->variant == SIDE_LEFT ? pieces.items[0] : string_of("");
    parts.items[1] = found ? separator : string_of("");
    parts.items[2] = found || call->variant == SIDE_RIGHT ? pieces.items[pieces.size - 1] : string_of("");
    return parts;
}

static bool string_has_affix(Jinja *jinja, Value string, Value affix, int side)
{
    value_expect(jinja, affix, VALUE_STRING);
    return string_has_at(jinja, string, side == SIDE_LEFT ? 0 : string.size - affix.size, affix);
}

static Value method_has_affix(Jinja *jinja, const BuiltinCall *call)
{
    Value affixes = call->arguments[0];
    if (affixes.kind != VALUE_TUPLE)
        return value_boolean(string_has_affix(jinja, call->self, affixes, call->variant));
    jinja_count_steps(jinja, affixes.size);
    for (int64_t i = 0; i < affixes.size; i++)
        if (string_has_affix(jinja, call->self, affixes.items[i], call->variant))
            return value_boolean(true);
    return value_boolean(false);
}

static Value method_remove_affix(Jinja *jinja, const BuiltinCall *call)
{
    Value string = call->self;
    int64_t size = string_has_affix(jinja, string, call->arguments[0], call->variant) ? call->arguments[0].size : 0;
    return call->variant == SIDE_LEFT ? value_view(string, size, string.size)
                                      : value_view(string, 0, string.size - size);
}

/* Returns a position counted from the start, which may be beyond the end. */
static int64_t argument_position(Jinja *jinja, const BuiltinCall *call, int index, int64_t length,
                                 int64_t default_value)
{
    int64_t position =
        call->arguments[index].kind & VALUE_NOT_NONE ? value_to_integer(jinja, call->arguments[index]) : default_value;
    return position < 0 ? max_i64(0, position + length) : position;
}

static Value method_find(Jinja *jinja, const BuiltinCall *call)
{
    int64_t length = string_length(jinja, call->self);
    int64_t first = argument_position(jinja, call, 1, length, 0);
    int64_t end = min_i64(length, argument_position(jinja, call, 2, length, length));
    Value window = value_slice(jinja, call->self, value_integer(first), value_integer(end), value_none());
    int64_t at = string_find(jinja, window, argument_string(jinja, call, 0), (StringSide)call->variant);
    return value_integer(at < 0 || first > end ? -1 : first + string_length(jinja, value_view(window, 0, at)));
}

static Value method_count(Jinja *jinja, const BuiltinCall *call)
{
    Value part = argument_string(jinja, call, 0);
    return value_integer(part.size ? string_split(jinja, call->self, part, -1, SIDE_LEFT).size - 1
                                   : string_length(jinja, call->self) + 1);
}

static Value method_replace(Jinja *jinja, const BuiltinCall *call)
{
    Value old = argument_string(jinja, call, 0);
    Value replacement = argument_string(jinja, call, 1);
    return string_replace(jinja, call->self, old, replacement, argument_limit(jinja, call, 2));
}

static Value method_recase(Jinja *jinja, const BuiltinCall *call)
{
    return string_recase(jinja, call->self, (LetterCase)call->variant);
}

/* islower and isupper skip the characters that have no case. */
static Value method_is_class(Jinja *jinja, const BuiltinCall *call)
{
    bool any = false;
    jinja_count_steps(jinja, 3 * call->self.size);
    for (int64_t at = 0; at < call->self.size; at = string_next(call->self, at)) {
        int32_t character = string_character(call->self, at);
        if (character_is(character, call->variant))
            any = true;
        else if (!(call->variant & CLASS_CASED) || character_is(character, CLASS_CASED))
            return value_boolean(false);
    }
    return value_boolean(any);
}

static Value method_join(Jinja *jinja, const BuiltinCall *call)
{
    return strings_join(jinja, value_to_list(jinja, call->arguments[0]), call->self);
}

static Value method_format(Jinja *jinja, const BuiltinCall *call)
{
    return string_format(jinja, call->self, call->arguments[0], call->arguments[1]);
}

const Builtin string_methods[] = {
    {.name = "strip", .run = method_strip, .variant = SIDE_BOTH, .required = 0, .parameters = {"chars"}},
    {.name = "lstrip", .run = method_strip, .variant = SIDE_LEFT, .required = 0, .parameters = {"chars"}},
    {.name = "rstrip", .run = method_strip, .variant = SIDE_RIGHT, .required = 0, .parameters = {"chars"}},
    {.name = "split", .run = method_split, .variant = SIDE_LEFT, .required = 0, .parameters = {"sep", "maxsplit"}},
    {.name = "rsplit", .run = method_split, .variant = SIDE_RIGHT, .required = 0, .parameters = {"sep", "maxsplit"}},
    {.name = "splitlines", .run = method_splitlines, .variant = 0, .required = 0, .parameters = {"keepends"}},
    {.name = "partition", .run = method_partition, .variant = SIDE_LEFT, .required = 1, .parameters = {"sep"}},
    {.name = "rpartition", .run = method_partition, .variant = SIDE_RIGHT, .required = 1, .parameters = {"sep"}},
    {.name = "startswith", .run = method_has_affix, .variant = SIDE_LEFT, .required = 1, .parameters = {"prefix"}},
    {.name = "endswith", .run = method_has_affix, .variant = SIDE_RIGHT, .required = 1, .parameters = {"suffix"}},
    {.name = "removeprefix", .run = method_remove_affix, .variant = SIDE_LEFT, .required = 1, .parameters = {"prefix"}},
    {.name = "removesuffix",
     .run = method_remove_affix,
     .variant = SIDE_RIGHT,
     .required = 1,
     .parameters = {"suffix"}},
    {.name = "find", .run = method_find, .variant = SIDE_LEFT, .required = 1, .parameters = {"sub", "start", "end"}},
    {.name = "rfind", .run = method_find, .variant = SIDE_RIGHT, .required = 1, .parameters = {"sub", "start", "end"}},
    {.name = "count", .run = method_count, .variant = 0, .required = 1, .parameters = {"sub"}},
    {.name = "replace", .run = method_replace, .variant = 0, .required = 2, .parameters = {"old", "new", "count"}},
    {"lower", method_recase, CASE_LOWER},
    {"upper", method_recase, CASE_UPPER},
    {"capitalize", method_recase, CASE_CAPITALIZE},
    {"title", method_recase, CASE_TITLE},
    {"isspace", method_is_class, CLASS_SPACE},
    {"isdigit", method_is_class, CLASS_DIGIT},
    {"isalpha", method_is_class, CLASS_LETTER},
    {"isalnum", method_is_class, CLASS_LETTER | CLASS_NUMERAL},
    {"islower", method_is_class, CLASS_LOWER},
    {"isupper", method_is_class, CLASS_UPPER},
    {.name = "join", .run = method_join, .variant = 0, .required = 1, .parameters = {"iterable"}},
    {.name = "format", .run = method_format, .variant = 0, .required = VARIADIC},
    {0},
};

static Value method_list_index(Jinja *jinja, const BuiltinCall *call)
{
    for (int64_t i = 0; i < call->self.size; i++)
        if (value_equal(jinja, call->self.items[i], call->arguments[0]))
            return value_integer(i);
    jinja_fail(jinja, "'index' did not find its argument in the list");
}

static Value method_list_count(Jinja *jinja, const BuiltinCall *call)
{
    int64_t count = 0;
    for (int64_t i = 0; i < call->self.size; i++)
        if (value_equal(jinja, call->self.items[i], call->arguments[0]))
            count++;
    return value_integer(count);
}

const Builtin list_methods[] = {
    {.name = "index", .run = method_list_index, .variant = 0, .required = 1, .parameters = {"value"}},
    {.name = "count", .run = method_list_count, .variant = 0, .required = 1, .parameters = {"value"}},
    {0},
};

static Value method_get(Jinja *jinja, const BuiltinCall *call)
{
    const Value *found = dict_find(jinja, call->self, value_expect(jinja, call->arguments[0], VALUE_HASHABLE));
    return found ? *found : value_or(call->arguments[1], value_none());
}

static Value method_view(Jinja *jinja, const BuiltinCall *call)
{
    return dict_view(jinja, call->self, (ValueKind)call->variant);
}

static Value method_copy(Jinja *jinja, const BuiltinCall *call)
{
    return call->self;
}

const Builtin dict_methods[] = {
    {.name = "get", .run = method_get, .variant = 0, .required = 1, .parameters = {"key", "default"}},
    {"keys", method_view, VALUE_KEYS},
    {"values", method_view, VALUE_VALUES},
    {"items", method_view, VALUE_ITEMS},
    {"copy", method_copy},
    /* The sandbox makes these undefined, and they still hide keys of the same name. */
    {"clear"},
    {"pop"},
    {"popitem"},
    {"setdefault"},
    {"update"},
    {0},
};
