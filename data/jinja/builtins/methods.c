/* The methods of strings, lists and dicts. */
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
    parts.items[2] = found || call->variant == SIDE_RIGHT ? pieces.items[found] : string_of("");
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

/* Counted from the start, and possibly beyond the end. */
static int64_t argument_position(Jinja *jinja, const BuiltinCall *call, int index, int64_t length, int64_t fallback)
{
    int64_t position =
        call->arguments[index].kind & VALUE_NOT_NONE ? value_to_integer(jinja, call->arguments[index]) : fallback;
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
    Value fresh = argument_string(jinja, call, 1);
    return string_replace(jinja, call->self, old, fresh, argument_limit(jinja, call, 2));
}

static Value method_recase(Jinja *jinja, const BuiltinCall *call)
{
    return string_recase(jinja, call->self, (LetterCase)call->variant);
}

/* A question about case passes over the characters that have none. */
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
    {"strip", method_strip, SIDE_BOTH, 0, {"chars"}},
    {"lstrip", method_strip, SIDE_LEFT, 0, {"chars"}},
    {"rstrip", method_strip, SIDE_RIGHT, 0, {"chars"}},
    {"split", method_split, SIDE_LEFT, 0, {"sep", "maxsplit"}},
    {"rsplit", method_split, SIDE_RIGHT, 0, {"sep", "maxsplit"}},
    {"splitlines", method_splitlines, 0, 0, {"keepends"}},
    {"partition", method_partition, SIDE_LEFT, 1, {"sep"}},
    {"rpartition", method_partition, SIDE_RIGHT, 1, {"sep"}},
    {"startswith", method_has_affix, SIDE_LEFT, 1, {"prefix"}},
    {"endswith", method_has_affix, SIDE_RIGHT, 1, {"suffix"}},
    {"removeprefix", method_remove_affix, SIDE_LEFT, 1, {"prefix"}},
    {"removesuffix", method_remove_affix, SIDE_RIGHT, 1, {"suffix"}},
    {"find", method_find, SIDE_LEFT, 1, {"sub", "start", "end"}},
    {"rfind", method_find, SIDE_RIGHT, 1, {"sub", "start", "end"}},
    {"count", method_count, 0, 1, {"sub"}},
    {"replace", method_replace, 0, 2, {"old", "new", "count"}},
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
    {"join", method_join, 0, 1, {"iterable"}},
    {"format", method_format, 0, VARIADIC},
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
        count += value_equal(jinja, call->self.items[i], call->arguments[0]);
    return value_integer(count);
}

const Builtin list_methods[] = {
    {"index", method_list_index, 0, 1, {"value"}},
    {"count", method_list_count, 0, 1, {"value"}},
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
    {"get", method_get, 0, 1, {"key", "default"}},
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
