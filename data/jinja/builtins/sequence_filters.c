/* The Jinja filters that iterate over items. Where Jinja2 returns a generator, so do these, since a generator is always
 * true and can be read only once. But its items are computed at once. */
#include "data/jinja/builtins/builtins.h"
#include "data/jinja/values/access.h"
#include "data/jinja/values/compare.h"
#include "data/jinja/values/print.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

/* A key made of digits is an index. */
static Value key_parse(Jinja *jinja, Value key)
{
    if (key.size == 0 || key.size > 18 || string_strip(jinja, key, string_of("0123456789"), SIDE_LEFT).size)
        return key;
    int64_t index = 0;
    for (int64_t at = 0; at < key.size; at++)
        index = 10 * index + key.bytes[at] - '0';
    return value_integer(index);
}

/* Returns each item's attribute at a path such as "function.name" or "0". Without a path, it returns a copy of the
 * list. */
static Value list_pluck(Jinja *jinja, Value list, Value path, Value default_value)
{
    Value plucked = value_concat(jinja, value_empty(VALUE_LIST), list);
    Value keys = {.items = &path, .size = path.kind & VALUE_NOT_NONE ? 1 : 0};
    if (path.kind == VALUE_STRING)
        keys = string_split(jinja, path, string_of("."), -1, SIDE_LEFT);
    for (int64_t k = 0; k < keys.size; k++) {
        Value key = path.kind == VALUE_STRING ? key_parse(jinja, keys.items[k]) : path;
        for (int64_t i = 0; i < list.size; i++) {
            jinja_count_steps(jinja, 2);
            Value item = value_item(jinja, plucked.items[i], key);
            plucked.items[i] =
                item.kind == VALUE_UNDEFINED && default_value.kind & VALUE_NOT_NONE ? default_value : item;
        }
    }
    return plucked;
}

/* Returns the keys by which the items are compared. */
static Value list_keys(Jinja *jinja, Value list, Value case_sensitive, Value path)
{
    Value keys = list_pluck(jinja, list, path, value_none());
    for (int64_t i = 0; i < keys.size && !value_is_truthy(case_sensitive); i++)
        if (keys.items[i].kind == VALUE_STRING)
            keys.items[i] = string_recase(jinja, keys.items[i], CASE_LOWER);
    return keys;
}

static Value filter_list(Jinja *jinja, const BuiltinCall *call)
{
    return value_to_list(jinja, call->self);
}

static Value filter_length(Jinja *jinja, const BuiltinCall *call)
{
    Value self = call->self;
    if (self.kind == VALUE_STRING)
        return value_integer(string_length(jinja, self));
    if (self.kind == VALUE_DICT)
        return value_integer(self.size / 2);
    return value_integer(value_to_list(jinja, value_expect(jinja, self, VALUE_SIZED)).size);
}

static Value filter_first(Jinja *jinja, const BuiltinCall *call)
{
    Value list = call->self.kind == VALUE_STRING ? call->self : value_to_list(jinja, call->self);
    if (call->self.kind == VALUE_GENERATOR && list.size)
        *call->self.cell = value_view(list, 1, list.size);
    return value_item(jinja, list, value_integer(0));
}

static Value filter_last(Jinja *jinja, const BuiltinCall *call)
{
    Value self = value_expect(jinja, call->self, VALUE_SIZED);
    return value_item(jinja, self.kind == VALUE_STRING ? self : value_to_list(jinja, self), value_integer(-1));
}

static Value filter_reverse(Jinja *jinja, const BuiltinCall *call)
{
    Value list = list_reverse(jinja, value_to_list(jinja, call->self));
    if (call->self.kind == VALUE_STRING)
        return strings_join(jinja, list, string_of(""));
    return call->self.kind == VALUE_GENERATOR ? list : value_cell(jinja, VALUE_GENERATOR, list);
}

static Value filter_items(Jinja *jinja, const BuiltinCall *call)
{
    Value dict = call->self.kind == VALUE_UNDEFINED ? value_empty(VALUE_DICT) : call->self;
    Value items = dict_view(jinja, value_expect(jinja, dict, VALUE_DICT), VALUE_ITEMS);
    return value_cell(jinja, VALUE_GENERATOR, value_as(VALUE_LIST, items));
}

static Value filter_join(Jinja *jinja, const BuiltinCall *call)
{
    Value list = list_pluck(jinja, value_to_list(jinja, call->self), call->arguments[1], value_none());
    for (int64_t i = 0; i < list.size; i++)
        list.items[i] = value_to_string(jinja, list.items[i]);
    return strings_join(jinja, list, value_to_string(jinja, value_or(call->arguments[0], string_of(""))));
}

static Value filter_sum(Jinja *jinja, const BuiltinCall *call)
{
    Value list = list_pluck(jinja, value_to_list(jinja, call->self), call->arguments[0], value_none());
    Value sum = value_expect(jinja, value_or(call->arguments[1], value_integer(0)), ~VALUE_STRING);
    for (int64_t i = 0; i < list.size; i++)
        sum = operator_apply(jinja, "+", sum, list.items[i]);
    return sum;
}

static Value filter_min_max(Jinja *jinja, const BuiltinCall *call)
{
    Value list = value_to_list(jinja, call->self);
    Value keys = list_keys(jinja, list, call->arguments[0], call->arguments[1]);
    int64_t best = 0;
    for (int64_t i = 1; i < list.size; i++)
        if (value_order(jinja, keys.items[i], keys.items[best]) == call->variant)
            best = i;
    return value_item(jinja, list, value_integer(best));
}

/* Commas divide the attributes to sort by, so each key is a list. */
static Value filter_sort(Jinja *jinja, const BuiltinCall *call)
{
    Value list = value_to_list(jinja, call->self);
    Value path = call->arguments[2];
    Value paths = path.kind == VALUE_STRING ? string_split(jinja, path, string_of(","), -1, SIDE_LEFT)
                                            : (Value){.items = &path, .size = 1};
    Value keys = value_array(jinja, VALUE_LIST, list.size);
    for (int64_t p = 0; p < paths.size; p++) {
        Value column = list_keys(jinja, list, call->arguments[1], paths.items[p]);
        for (int64_t i = 0; i < list.size; i++)
            keys.items[i] =
                value_concat(jinja, p ? keys.items[i] : value_empty(VALUE_LIST), value_view(column, i, i + 1));
    }
    return list_sort(jinja, list, keys, value_is_truthy(call->arguments[0]));
}

static Value filter_dictsort(Jinja *jinja, const BuiltinCall *call)
{
    Value items = dict_view(jinja, value_expect(jinja, call->self, VALUE_DICT), VALUE_ITEMS);
    Value by = value_or(call->arguments[1], string_of("key"));
    if (!string_is(by, "key") && !string_is(by, "value"))
        jinja_fail(jinja, "'dictsort' sorts by 'key' or by 'value'");
    Value keys = list_keys(jinja, items, call->arguments[0], value_integer(string_is(by, "value")));
    return list_sort(jinja, items, keys, value_is_truthy(call->arguments[2]));
}

static Value filter_unique(Jinja *jinja, const BuiltinCall *call)
{
    Value list = value_to_list(jinja, call->self);
    Value keys = list_keys(jinja, list, call->arguments[0], call->arguments[1]);
    Value firsts = value_empty(VALUE_DICT);
    for (int64_t i = 0; i < list.size; i++)
        if (!dict_find(jinja, firsts, keys.items[i]))
            dict_set(jinja, &firsts, keys.items[i], list.items[i]);
    return value_cell(jinja, VALUE_GENERATOR, value_as(VALUE_LIST, dict_view(jinja, firsts, VALUE_VALUES)));
}

/* Replaces each item with the result of the filter or test that the first argument names. */
static void list_apply(Jinja *jinja, Value list, BuiltinKind kind, Value positional, Value named)
{
    if (list.size && !positional.size)
        jinja_fail(jinja, "'%s' needs the name of a filter, or an attribute", jinja->operation);
    const Builtin *builtin = list.size ? builtin_lookup(jinja, kind, positional.items[0], true) : NULL;
    for (int64_t i = 0; i < list.size; i++)
        list.items[i] = builtin_call(jinja, builtin, list.items[i], value_view(positional, 1, positional.size), named);
}

/* Here anything false, such as none, counts as empty. */
static Value list_if_true(Jinja *jinja, Value value)
{
    return value_is_truthy(value) ? value_to_list(jinja, value) : value_empty(VALUE_LIST);
}

static Value filter_map(Jinja *jinja, const BuiltinCall *call)
{
    Value named = call->arguments[1];
    const Value *path = call->arguments[0].size ? NULL : dict_find(jinja, named, string_of("attribute"));
    const Value *default_value = dict_find(jinja, named, string_of("default"));
    Value list = list_if_true(jinja, call->self);
    list = list_pluck(jinja, list, path ? *path : value_none(), default_value ? *default_value : value_none());
    if (!path)
        list_apply(jinja, list, BUILTIN_FILTER, call->arguments[0], named);
    return value_cell(jinja, VALUE_GENERATOR, list);
}

enum { KEEP_FALSE = 0, KEEP_TRUE = 1, BY_ATTRIBUTE = 2 };

static Value filter_select(Jinja *jinja, const BuiltinCall *call)
{
    Value positional = call->arguments[0];
    bool by_attribute = call->variant & BY_ATTRIBUTE;
    int64_t test_index = by_attribute ? 1 : 0;
    if (positional.size < test_index)
        jinja_fail(jinja, "'%s' needs the name of an attribute", jinja->operation);
    Value list = list_if_true(jinja, call->self);
    Value results = list_pluck(jinja, list, by_attribute ? positional.items[0] : value_none(), value_none());
    if (positional.size > test_index)
        list_apply(jinja, results, BUILTIN_TEST, value_view(positional, test_index, positional.size),
                   call->arguments[1]);
    Value kept = value_empty(VALUE_LIST);
    for (int64_t i = 0; i < list.size; i++)
        if (value_is_truthy(results.items[i]) == (call->variant & KEEP_TRUE))
            list_append(jinja, &kept, list.items[i]);
    return value_cell(jinja, VALUE_GENERATOR, kept);
}

const Builtin jinja_sequence_filters[] = {
    {"list", filter_list},
    {"length", filter_length},
    {"count", filter_length},
    {"first", filter_first},
    {"last", filter_last},
    {"reverse", filter_reverse},
    {"items", filter_items},
    {.name = "join", .run = filter_join, .variant = 0, .required = 0, .parameters = {"d", "attribute"}},
    {.name = "sum", .run = filter_sum, .variant = 0, .required = 0, .parameters = {"attribute", "start"}},
    {.name = "min",
     .run = filter_min_max,
     .variant = ORDER_LESS,
     .required = 0,
     .parameters = {"case_sensitive", "attribute"}},
    {.name = "max",
     .run = filter_min_max,
     .variant = ORDER_GREATER,
     .required = 0,
     .parameters = {"case_sensitive", "attribute"}},
    {.name = "sort",
     .run = filter_sort,
     .variant = 0,
     .required = 0,
     .parameters = {"reverse", "case_sensitive", "attribute"}},
    {.name = "dictsort",
     .run = filter_dictsort,
     .variant = 0,
     .required = 0,
     .parameters = {"case_sensitive", "by", "reverse"}},
    {.name = "unique",
     .run = filter_unique,
     .variant = 0,
     .required = 0,
     .parameters = {"case_sensitive", "attribute"}},
    {.name = "map", .run = filter_map, .variant = 0, .required = VARIADIC},
    {.name = "select", .run = filter_select, .variant = KEEP_TRUE, .required = VARIADIC},
    {.name = "reject", .run = filter_select, .variant = KEEP_FALSE, .required = VARIADIC},
    {.name = "selectattr", .run = filter_select, .variant = KEEP_TRUE | BY_ATTRIBUTE, .required = VARIADIC},
    {.name = "rejectattr", .run = filter_select, .variant = KEEP_FALSE | BY_ATTRIBUTE, .required = VARIADIC},
    {0},
};
