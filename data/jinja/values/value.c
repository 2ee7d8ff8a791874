/* Creates, converts and concatenates values, and implements lists and dicts. */
#include "data/jinja/values/value.h"

#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/compare.h"
#include "data/jinja/values/unicode.h"

/* The unused end of an allocation, [next, end). The value that ends at `next` may grow into it, since all others that
 * share the memory stop short of there. */
typedef struct SpareCapacity {
    char *next;
    char *end;
} SpareCapacity;

Value value_undefined(Value name)
{
    return value_as(VALUE_UNDEFINED, name.kind == VALUE_STRING ? name : string_of(""));
}

Value value_empty(ValueKind kind)
{
    static const Value nothing;
    return (Value){.kind = kind, .items = (Value *)&nothing};
}

Value value_array(Jinja *jinja, ValueKind kind, int64_t size)
{
    return (Value){.kind = kind, .items = JINJA_NEW(jinja, Value, size), .size = size};
}

Value value_cell(Jinja *jinja, ValueKind kind, Value content)
{
    Value value = {.kind = kind, .cell = JINJA_NEW(jinja, Value, 1)};
    *value.cell = content;
    return value;
}

Value output_capture(Jinja *jinja, int64_t start)
{
    int64_t size = jinja->output.size - start;
    jinja->output.size = start;
    Value string =
        string_view(memcpy(JINJA_NEW(jinja, char, size + 1), jinja->output.bytes + start, (size_t)size), size);
    string.runs = runs_capture(jinja, start, string.bytes);
    return string;
}

const char *value_kind_name(Value value)
{
    static const char *const names[] = {"an undefined value",
                                        "none",
                                        "a boolean",
                                        "an integer",
                                        "a float",
                                        "a string",
                                        "a list",
                                        "a tuple",
                                        "a range",
                                        "dict keys",
                                        "dict values",
                                        "dict items",
                                        "a dict",
                                        "a generator",
                                        "a namespace",
                                        "a loop",
                                        "a function"};
    /* The names are in the order of the kinds' bits. */
    return names[__builtin_ctz((unsigned)value.kind)];
}

Value value_expect(Jinja *jinja, Value value, ValueKind kinds)
{
    if (value.kind & kinds)
        return value;
    if (value.kind == VALUE_UNDEFINED && value.size)
        jinja_fail(jinja, "'%.*s' is undefined, and '%s' needs its value", STRING_PRINTF_ARGS(value), jinja->operation);
    jinja_fail(jinja, "'%s' cannot work with %s", jinja->operation, value_kind_name(value));
}

int64_t value_to_integer(Jinja *jinja, Value value)
{
    return value_expect(jinja, value, VALUE_INTEGRAL).integer;
}

double value_to_number(Jinja *jinja, Value value)
{
    return value.kind == VALUE_FLOAT ? value.real : (double)value_to_integer(jinja, value);
}

bool value_is_truthy(Value value)
{
    if (value.kind & VALUE_NUMBER)
        return value.kind == VALUE_FLOAT ? value.real != 0 : value.integer != 0;
    if (!(value.kind & VALUE_NOT_NONE & VALUE_DEFINED))
        return false;
    return !(value.kind & VALUE_SIZED) || value.size > 0;
}

static int64_t element_size(Value value)
{
    return value.kind == VALUE_STRING ? 1 : (int64_t)sizeof(Value);
}

Value value_view(Value value, int64_t first, int64_t end)
{
    value.bytes += first * element_size(value);
    value.size = max_i64(0, end - first);
    return value;
}

Value value_concat(Jinja *jinja, Value left, Value right)
{
    int64_t left_bytes = left.size * element_size(left);
    int64_t right_bytes = right.size * element_size(left);
    SpareCapacity *spare = left.spare;
    if (!spare || spare->next != left.bytes + left_bytes || spare->end - spare->next < right_bytes) {
        int64_t capacity = 2 * (left_bytes + right_bytes);
        spare = jinja_alloc(jinja, (int64_t)sizeof(SpareCapacity) + capacity, 1);
        char *memory = (char *)(spare + 1);
        *spare = (SpareCapacity){mempcpy(memory, left.bytes, (size_t)left_bytes), memory + capacity};
        left.runs = runs_append(jinja, NULL, left, memory, !left.spare);
        left.bytes = memory;
    }
    jinja_count_steps(jinja, 3 + right_bytes / BYTES_PER_STEP);
    const OriginRun *runs = runs_append(jinja, left.runs, right, spare->next, true);
    spare->next = mempcpy(spare->next, right.bytes, (size_t)right_bytes);
    return (Value){
        .kind = left.kind, .bytes = left.bytes, .size = left.size + right.size, .spare = spare, .runs = runs};
}

void list_append(Jinja *jinja, Value *list, Value item)
{
    *list = value_concat(jinja, *list, (Value){.items = &item, .size = 1});
}

Value list_reverse(Jinja *jinja, Value list)
{
    Value reversed = value_array(jinja, VALUE_LIST, list.size);
    for (int64_t i = 0; i < list.size; i++)
        reversed.items[i] = list.items[list.size - 1 - i];
    return reversed;
}

Value value_to_list(Jinja *jinja, Value value)
{
    Value list = value_empty(VALUE_LIST);
    switch (value_expect(jinja, value, VALUE_ITERABLE).kind) {
    case VALUE_UNDEFINED:
        return list;
    case VALUE_STRING:
        list = value_array(jinja, VALUE_LIST, string_length(jinja, value));
        jinja_count_steps(jinja, 2 * list.size);
        for (int64_t i = 0, at = 0; i < list.size; i++) {
            list.items[i] = value_view(value, at, string_next(value, at));
            at += list.items[i].size;
        }
        return list;
    case VALUE_DICT:
        return value_as(VALUE_LIST, dict_view(jinja, value, VALUE_KEYS));
    case VALUE_GENERATOR:
        list = *value.cell;
        value.cell->size = 0;
        return list;
    default:
        return value_as(VALUE_LIST, value);
    }
}

Value *dict_find(Jinja *jinja, Value dict, Value key)
{
    jinja_count_steps(jinja, 1 + dict.size / 8);
    for (int64_t i = 0; i < dict.size; i += 2) {
        bool surely_differs = key.kind == VALUE_STRING && dict.items[i].size != key.size;
        if (!surely_differs && value_equal(jinja, dict.items[i], key))
            return &dict.items[i + 1];
    }
    return NULL;
}

void dict_set(Jinja *jinja, Value *dict, Value key, Value value)
{
    Value *found = dict_find(jinja, *dict, value_expect(jinja, key, VALUE_HASHABLE));
    if (found)
        *found = value;
    else
        *dict = value_concat(jinja, *dict, (Value){.items = (Value[]){key, value}, .size = 2});
}

void dict_update(Jinja *jinja, Value *dict, Value other)
{
    for (int64_t i = 0; i < other.size; i += 2)
        dict_set(jinja, dict, other.items[i], other.items[i + 1]);
}

Value dict_view(Jinja *jinja, Value dict, ValueKind kind)
{
    Value view = value_array(jinja, kind, dict.size / 2);
    for (int64_t i = 0; i < view.size; i++) {
        Value pair = value_view(dict, 2 * i, 2 * i + 2);
        if (kind == VALUE_ITEMS)
            view.items[i] = value_as(VALUE_TUPLE, pair);
        else
            view.items[i] = kind == VALUE_KEYS ? pair.items[0] : pair.items[1];
    }
    return view;
}
