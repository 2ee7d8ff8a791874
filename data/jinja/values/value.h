/* Python's values, as far as templates see them. They are passed by value, and share immutable memory. */
#pragma once

#include <string.h>

#include "data/jinja/jinja.h"

/* One bit each, so that `value.kind & VALUE_NUMBER` tests for any of a group. */
typedef enum {
    VALUE_ABSENT = 0, /* an argument that was not given */
    VALUE_UNDEFINED = 1 << 0,
    VALUE_NONE = 1 << 1,
    VALUE_BOOLEAN = 1 << 2,
    VALUE_INTEGER = 1 << 3,
    VALUE_FLOAT = 1 << 4,
    VALUE_STRING = 1 << 5,
    VALUE_LIST = 1 << 6,
    VALUE_TUPLE = 1 << 7,
    VALUE_RANGE = 1 << 8,
    VALUE_KEYS = 1 << 9,
    VALUE_VALUES = 1 << 10,
    VALUE_ITEMS = 1 << 11,
    VALUE_DICT = 1 << 12,
    VALUE_GENERATOR = 1 << 13,
    VALUE_NAMESPACE = 1 << 14,
    VALUE_LOOP = 1 << 15,
    VALUE_FUNCTION = 1 << 16,

    VALUE_INTEGRAL = VALUE_BOOLEAN | VALUE_INTEGER,
    VALUE_NUMBER = VALUE_INTEGRAL | VALUE_FLOAT,
    VALUE_ARRAY = VALUE_LIST | VALUE_TUPLE | VALUE_RANGE,
    VALUE_VIEW = VALUE_KEYS | VALUE_VALUES | VALUE_ITEMS,
    VALUE_SIZED = VALUE_UNDEFINED | VALUE_STRING | VALUE_ARRAY | VALUE_VIEW | VALUE_DICT,
    VALUE_ITERABLE = VALUE_SIZED | VALUE_GENERATOR,
    VALUE_HASHABLE = ~(VALUE_LIST | VALUE_DICT | VALUE_KEYS | VALUE_ITEMS),
    VALUE_DEFINED = ~VALUE_UNDEFINED,
    VALUE_NOT_NONE = ~VALUE_NONE,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    bool is_markup;     /* a string that passed the `safe` filter, like Jinja2's Markup */
    bool is_persistent; /* a constant or an input, which holds no memory that jinja_reclaim could free */
    union {
        int64_t integer; /* also for a boolean */
        double real;
        const char *bytes;   /* UTF-8, not NUL-terminated. For an undefined value, the name that was missing */
        struct Value *items; /* a dict's keys and values alternate */
        struct Value *cell;  /* the mutable part: a namespace's dict, or the items that a generator has yet to yield */
        struct Loop *loop;
        const struct JinjaFunction *function;
    };
    int64_t size;                 /* the number of `bytes` or `items` */
    struct SpareCapacity *spare;  /* free capacity after them, for value_concat */
    const struct OriginRun *runs; /* its provenance; NULL for the template's own values */
} Value;

/* The two arguments for "%.*s". A long string is cut short. */
#define STRING_PRINTF_ARGS(string) (int)min_i64((string).size, 900), (string).bytes

static inline Value value_none(void)
{
    return (Value){.kind = VALUE_NONE, .is_persistent = true};
}

static inline Value value_boolean(bool truth)
{
    return (Value){.kind = VALUE_BOOLEAN, .is_persistent = true, .integer = truth};
}

static inline Value value_integer(int64_t integer)
{
    return (Value){.kind = VALUE_INTEGER, .is_persistent = true, .integer = integer};
}

static inline Value value_float(double real)
{
    return (Value){.kind = VALUE_FLOAT, .is_persistent = true, .real = real};
}

static inline Value string_view(const char *bytes, int64_t size)
{
    return (Value){.kind = VALUE_STRING, .bytes = bytes, .size = size};
}

static inline Value string_of(const char *text)
{
    return string_view(text, (int64_t)strlen(text));
}

static inline bool string_is(Value string, const char *text)
{
    return string.kind == VALUE_STRING && strlen(text) == (size_t)string.size &&
           memcmp(string.bytes, text, (size_t)string.size) == 0;
}

static inline Value value_or(Value argument, Value fallback)
{
    return argument.kind == VALUE_ABSENT ? fallback : argument;
}

static inline Value value_as(ValueKind kind, Value items)
{
    items.kind = kind;
    return items;
}

Value value_undefined(Value name);
Value value_empty(ValueKind kind);

/* Returns `size` items, for the caller to fill. */
Value value_array(Jinja *jinja, ValueKind kind, int64_t size);

/* Returns a generator over a list, or a namespace over a dict. */
Value value_cell(Jinja *jinja, ValueKind kind, Value content);

/* Removes the output from byte `start` on, and returns it as a NUL-terminated string. This is how new strings are
 * built. */
Value output_capture(Jinja *jinja, int64_t start);

/* Returns words such as "a list", for a message. */
const char *value_kind_name(Value value);

/* Returns the value, or fails because the current operation needs one of other kinds. */
Value value_expect(Jinja *jinja, Value value, ValueKind kinds);
int64_t value_to_integer(Jinja *jinja, Value value);
double value_to_number(Jinja *jinja, Value value);

bool value_is_truthy(Value value);

/* Returns the bytes or items [first, end), without a copy. */
Value value_view(Value value, int64_t first, int64_t end);

/* Concatenates two strings or two sequences. Appending to one result again and again takes linear time in all. */
Value value_concat(Jinja *jinja, Value left, Value right);

void list_append(Jinja *jinja, Value *list, Value item);
Value list_reverse(Jinja *jinja, Value list);

/* Returns what a loop over the value would give. This exhausts a generator. */
Value value_to_list(Jinja *jinja, Value value);

/* Returns the key's value, or NULL. */
Value *dict_find(Jinja *jinja, Value dict, Value key);

/* These two are only for a dict that nothing shares yet. */
void dict_set(Jinja *jinja, Value *dict, Value key, Value value);
void dict_update(Jinja *jinja, Value *dict, Value other);

/* Returns dict.keys(), .values() or .items(), for VALUE_KEYS, VALUE_VALUES or VALUE_ITEMS. */
Value dict_view(Jinja *jinja, Value dict, ValueKind kind);
