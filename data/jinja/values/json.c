/* Imports JSON with the origin of each member, and implements json.dumps. */
#include "data/jinja/values/json.h"

#include <math.h>

#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/compare.h"
#include "data/jinja/values/print.h"
#include "data/jinja/values/unicode.h"

/* Returns the origin of a member of a message, a tool call or its function. Only the messages' own structure counts as
 * the template's, or else a list anywhere in a tool call would be taken for more tool calls. */
static TextOrigin member_origin(TextOrigin owner, const char *key, const json_t *value)
{
    static const struct {
        const char *key;
        TextOriginKind kind;
        bool in_tool_call;
        json_type type; /* the type that it must have to count as structure */
    } members[] = {
        {.key = "role", .kind = ORIGIN_TEMPLATE, .type = JSON_STRING},
        {"content", ORIGIN_CONTENT},
        {"reasoning_content", ORIGIN_REASONING},
        {"reasoning", ORIGIN_REASONING},
        {"thinking", ORIGIN_REASONING},
        {.key = "tool_calls", .kind = ORIGIN_TEMPLATE, .type = JSON_ARRAY},
        {.key = "function", .kind = ORIGIN_TEMPLATE, .in_tool_call = true, .type = JSON_OBJECT},
        {"name", ORIGIN_TOOL_CALL_NAME, true},
        {"arguments", ORIGIN_TOOL_CALL_ARGUMENTS, true},
    };
    owner.kind = ORIGIN_OTHER;
    for (int i = 0; i < COUNT_OF(members); i++)
        if (members[i].in_tool_call == (owner.tool_call != 0) && strcmp(key, members[i].key) == 0 &&
            (members[i].kind != ORIGIN_TEMPLATE || json_typeof(value) == members[i].type))
            owner.kind = members[i].kind;
    return owner;
}

/* Returns whether a list or object only holds messages or tool calls together, so that its members have origins of
 * their own. */
static bool runs_are_structure(const OriginRun *runs)
{
    return runs && runs->origin.kind == ORIGIN_TEMPLATE;
}

static const OriginRun *item_runs(Jinja *jinja, const OriginRun *list, size_t index)
{
    if (!runs_are_structure(list))
        return list;
    TextOrigin origin = list->origin;
    if (origin.message)
        origin.tool_call = (int32_t)index + 1;
    else
        origin.message = (int32_t)index + 1;
    return runs_of_origin(jinja, origin);
}

static Value container_from_json(Jinja *jinja, json_t *json, const OriginRun *runs)
{
    const char *key = NULL;
    json_t *child = NULL;
    size_t index = 0;
    Value value = json_is_array(json) ? value_array(jinja, VALUE_LIST, (int64_t)json_array_size(json))
                                      : value_array(jinja, VALUE_DICT, 2 * (int64_t)json_object_size(json));
    jinja_enter(jinja);
    json_array_foreach (json, index, child)
        value.items[index] = value_from_json(jinja, child, item_runs(jinja, runs, index));
    json_object_foreach (json, key, child) {
        const OriginRun *child_runs = runs;
        if (runs_are_structure(runs))
            child_runs = runs_of_origin(jinja, member_origin(runs->origin, key, child));
        value.items[index] = string_of(key);
        value.items[index].runs = runs;
        value.items[index + 1] = value_from_json(jinja, child, child_runs);
        index += 2;
    }
    jinja_leave(jinja);
    return value;
}

Value value_from_json(Jinja *jinja, json_t *json, const OriginRun *runs)
{
    Value value = value_none();
    if (json_is_boolean(json))
        value = value_boolean(json_is_true(json));
    else if (json_is_real(json))
        value = value_float(json_real_value(json));
    else if (json_is_integer(json))
        value = value_integer(json_integer_value(json));
    else if (json_is_string(json))
        value = string_view(json_string_value(json), (int64_t)json_string_length(json));
    else if (!json_is_null(json))
        value = container_from_json(jinja, json, runs);
    value.is_persistent = true;
    value.runs = runs;
    return value;
}

static void output_json_string(Jinja *jinja, Value string, const JsonStyle *style)
{
    static const char special[] = "\"\\\b\f\n\r\t";
    jinja_count_steps(jinja, 2 * string.size);
    output_text(jinja, "\"");
    TextOrigin saved_origin = jinja->output_origin;
    for (int64_t at = 0; at < string.size; at = string_next(string, at)) {
        output_origin_follow(jinja, string, at);
        int32_t character = string_character(string, at);
        const char *found = character > 0 && character < 0x80 ? strchr(special, character) : NULL;
        if (found)
            output_bytes(jinja, (char[]){'\\', "\"\\bfnrt"[found - special]}, 2);
        else if (character >= ' ' && (character <= '~' || !style->ensure_ascii))
            output_character(jinja, character);
        else if (character < 0x10000)
            output_format(jinja, "\\u%04x", character);
        else
            output_format(jinja, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                          0xdc00 + (character & 0x3ff));
    }
    jinja->output_origin = saved_origin;
    output_text(jinja, "\"");
}

static void output_json_scalar(Jinja *jinja, Value value, const JsonStyle *style, bool is_key)
{
    value_expect(jinja, value, VALUE_NONE | VALUE_NUMBER | VALUE_STRING);
    const char *quote = is_key && value.kind != VALUE_STRING ? "\"" : "";
    output_text(jinja, quote);
    if (value.kind == VALUE_STRING)
        output_json_string(jinja, value, style);
    else if (value.kind == VALUE_NONE)
        output_text(jinja, "null");
    else if (value.kind == VALUE_BOOLEAN)
        output_text(jinja, value.integer ? "true" : "false");
    else if (value.kind == VALUE_FLOAT && isnan(value.real))
        output_text(jinja, "NaN");
    else if (value.kind == VALUE_FLOAT && isinf(value.real))
        output_text(jinja, value.real < 0 ? "-Infinity" : "Infinity");
    else
        output_value(jinja, value);
    output_text(jinja, quote);
}

static void output_json_indent(Jinja *jinja, const JsonStyle *style, int level)
{
    for (int i = 0; i <= level && style->indent.kind == VALUE_STRING; i++)
        output_value(jinja, i == 0 ? string_of("\n") : style->indent);
}

static void output_json(Jinja *jinja, Value value, const JsonStyle *style, int level);

static void output_json_items(Jinja *jinja, Value value, const JsonStyle *style, int level)
{
    bool is_dict = value.kind == VALUE_DICT;
    Value list = is_dict ? dict_view(jinja, value, VALUE_ITEMS) : value;
    list = is_dict && style->sort_keys ? list_sort(jinja, list, list, false) : list;
    jinja_enter(jinja);
    output_text(jinja, is_dict ? "{" : "[");
    for (int64_t i = 0; i < list.size; i++) {
        output_bytes(jinja, style->comma.bytes, i ? style->comma.size : 0);
        output_json_indent(jinja, style, level + 1);
        if (is_dict) {
            output_json_scalar(jinja, list.items[i].items[0], style, true);
            output_value(jinja, style->colon);
        }
        output_json(jinja, is_dict ? list.items[i].items[1] : list.items[i], style, level + 1);
    }
    if (list.size)
        output_json_indent(jinja, style, level);
    output_text(jinja, is_dict ? "}" : "]");
    jinja_leave(jinja);
}

static void output_json(Jinja *jinja, Value value, const JsonStyle *style, int level)
{
    TextOrigin saved_origin = jinja->output_origin;
    if (value.kind != VALUE_STRING)
        output_origin_follow(jinja, value, 0);
    if (value.kind & (VALUE_LIST | VALUE_TUPLE | VALUE_DICT))
        output_json_items(jinja, value, style, level);
    else
        output_json_scalar(jinja, value, style, false);
    jinja->output_origin = saved_origin;
}

Value value_to_json(Jinja *jinja, Value value, const JsonStyle *style)
{
    int64_t start = jinja->output.size;
    output_json(jinja, value, style, 0);
    return output_capture(jinja, start);
}
