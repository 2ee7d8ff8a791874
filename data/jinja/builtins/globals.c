/* The functions that every template sees: Jinja2's, and the two that transformers adds. */
#include <stdio.h>

#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/print.h"

static Value global_range(Jinja *jinja, const BuiltinCall *call)
{
    const Value *arguments = call->arguments;
    int64_t first = arguments[1].kind ? value_to_integer(jinja, arguments[0]) : 0;
    int64_t end = value_to_integer(jinja, value_or(arguments[1], arguments[0]));
    int64_t step = value_to_integer(jinja, value_or(arguments[2], value_integer(1)));
    if (step == 0)
        jinja_fail(jinja, "a range cannot have a step of 0");
    __int128 count = ((__int128)end - first + step - (step > 0 ? 1 : -1)) / step;
    if (count > JINJA_MAX_RANGE)
        jinja_fail(jinja, "a range can have at most %d items", JINJA_MAX_RANGE);
    Value range = value_array(jinja, VALUE_RANGE, count < 0 ? 0 : (int64_t)count);
    for (int64_t i = 0; i < range.size; i++)
        range.items[i] = value_integer(i ? range.items[i - 1].integer + step : first);
    return range;
}

/* Builds a dict from another or from pairs, and then adds the keyword arguments. */
static Value global_dict(Jinja *jinja, const BuiltinCall *call)
{
    Value positional = call->arguments[0];
    if (positional.size > 1)
        jinja_fail(jinja, "'%s' takes at most one argument without a name", jinja->operation);
    Value source = positional.size ? value_expect(jinja, positional.items[0], VALUE_DEFINED) : positional;
    Value pairs = source.kind == VALUE_DICT ? dict_view(jinja, source, VALUE_ITEMS) : value_to_list(jinja, source);
    Value dict = value_empty(VALUE_DICT);
    for (int64_t i = 0; i < pairs.size; i++) {
        Value pair = value_to_list(jinja, pairs.items[i]);
        if (pair.size != 2)
            jinja_fail(jinja, "'%s' needs pairs of a key and a value", jinja->operation);
        dict_update(jinja, &dict, pair);
    }
    dict_update(jinja, &dict, call->arguments[1]);
    return dict;
}

static Value global_namespace(Jinja *jinja, const BuiltinCall *call)
{
    return value_cell(jinja, VALUE_NAMESPACE, global_dict(jinja, call));
}

static Value global_raise_exception(Jinja *jinja, const BuiltinCall *call)
{
    Value message = value_to_string(jinja, call->arguments[0]);
    jinja_fail(jinja, "the template refuses this conversation: %.*s", STRING_PRINTF_ARGS(message));
}

/* The time that transformers gives has no zone, and ours has no microseconds. */
static void output_time_field(Jinja *jinja, Value field, const struct tm *time)
{
    char pattern[8];
    char text[64];
    snprintf(pattern, sizeof pattern, "%.*s", (int)field.size, field.bytes);
    jinja_count_steps(jinja, 100);
    if (string_is(field, "%f"))
        output_text(jinja, "000000");
    else if (!string_is(field, "%z") && !string_is(field, "%Z"))
        output_bytes(jinja, text, (int64_t)strftime(text, sizeof text, pattern, time));
}

static Value global_strftime_now(Jinja *jinja, const BuiltinCall *call)
{
    Value format = value_expect(jinja, call->arguments[0], VALUE_STRING);
    struct tm time;
    if (!gmtime_r(&jinja->now, &time))
        jinja_fail(jinja, "the time given to the template is out of range");
    int64_t start = jinja->output.size;
    for (int64_t at = 0; at < format.size;) {
        if (format.bytes[at] != '%') {
            output_bytes(jinja, format.bytes + at, 1);
            at++;
            continue;
        }
        bool has_flag = at + 1 < format.size && strchr("-_0^#", format.bytes[at + 1]);
        int64_t end = min_i64(has_flag ? at + 3 : at + 2, format.size);
        output_time_field(jinja, value_view(format, at, end), &time);
        at = end;
    }
    return output_capture(jinja, start);
}

const Builtin jinja_globals[] = {
    {.name = "range", .run = global_range, .variant = 0, .required = 1, .parameters = {"start", "stop", "step"}},
    {.name = "dict", .run = global_dict, .variant = 0, .required = VARIADIC},
    {.name = "namespace", .run = global_namespace, .variant = 0, .required = VARIADIC},
    {.name = "raise_exception", .run = global_raise_exception, .variant = 0, .required = 1, .parameters = {"message"}},
    {.name = "strftime_now", .run = global_strftime_now, .variant = 0, .required = 1, .parameters = {"format"}},
    {0},
};
