/* Compares and sorts values. */
#include "data/jinja/values/compare.h"

#include "data/jinja/values/strings.h"

/* A long double holds every int64_t and every double exactly. */
static int numbers_order(long double a, long double b)
{
    if (a < b)
        return ORDER_LESS;
    if (a > b)
        return ORDER_GREATER;
    return a == b ? ORDER_EQUAL : 0;
}

static long double number_exact(Value number)
{
    return number.kind == VALUE_FLOAT ? (long double)number.real : (long double)number.integer;
}

/* Returns how many leading items are equal. */
static int64_t common_prefix_count(Jinja *jinja, Value a, Value b)
{
    int64_t count = 0;
    jinja_enter(jinja);
    while (count < a.size && count < b.size && value_equal(jinja, a.items[count], b.items[count]))
        count++;
    jinja_leave(jinja);
    return count;
}

static bool dicts_equal(Jinja *jinja, Value a, Value b)
{
    bool equal = a.size == b.size;
    jinja_enter(jinja);
    for (int64_t i = 0; equal && i < a.size; i += 2) {
        const Value *other = dict_find(jinja, b, a.items[i]);
        equal = other && value_equal(jinja, a.items[i + 1], *other);
    }
    jinja_leave(jinja);
    return equal;
}

bool value_equal(Jinja *jinja, Value a, Value b)
{
    jinja_count_steps(jinja, 2);
    if (a.kind & VALUE_NUMBER && b.kind & VALUE_NUMBER)
        return number_exact(a) == number_exact(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == VALUE_STRING)
        return a.size == b.size && string_has_at(jinja, a, 0, b);
    if (a.kind & (VALUE_ARRAY | VALUE_KEYS | VALUE_ITEMS))
        return a.size == b.size && common_prefix_count(jinja, a, b) == a.size;
    if (a.kind == VALUE_DICT)
        return dicts_equal(jinja, a, b);
    return a.kind & (VALUE_UNDEFINED | VALUE_NONE) || a.cell == b.cell;
}

int value_order(Jinja *jinja, Value a, Value b)
{
    jinja_count_steps(jinja, 2);
    if (a.kind & VALUE_NUMBER && b.kind & VALUE_NUMBER)
        return numbers_order(number_exact(a), number_exact(b));
    value_expect(jinja, a, VALUE_DEFINED);
    value_expect(jinja, b, VALUE_DEFINED);
    if (a.kind != b.kind || !(a.kind & (VALUE_STRING | VALUE_LIST | VALUE_TUPLE)))
        jinja_fail(jinja, "'%s' cannot compare %s with %s", jinja->operation, value_kind_name(a), value_kind_name(b));
    int64_t shorter = min_i64(a.size, b.size);
    if (a.kind == VALUE_STRING) {
        jinja_count_steps(jinja, shorter / BYTES_PER_STEP);
        int difference = memcmp(a.bytes, b.bytes, (size_t)shorter);
        return difference ? numbers_order(difference, 0) : numbers_order(a.size, b.size);
    }
    int64_t at = common_prefix_count(jinja, a, b);
    jinja_enter(jinja);
    int order = at < shorter ? value_order(jinja, a.items[at], b.items[at]) : numbers_order(a.size, b.size);
    jinja_leave(jinja);
    return order;
}

bool value_contains(Jinja *jinja, Value container, Value item)
{
    if (container.kind == VALUE_STRING)
        return string_find(jinja, container, value_expect(jinja, item, VALUE_STRING), SIDE_LEFT) >= 0;
    if (container.kind & (VALUE_DICT | VALUE_KEYS))
        value_expect(jinja, item, VALUE_HASHABLE);
    if (container.kind == VALUE_DICT)
        return dict_find(jinja, container, item);
    Value list = value_to_list(jinja, container);
    for (int64_t i = 0; i < list.size; i++) {
        if (!value_equal(jinja, list.items[i], item))
            continue;
        if (container.kind == VALUE_GENERATOR)
            *container.cell = value_view(list, i + 1, list.size);
        return true;
    }
    return false;
}

typedef struct {
    Value item;
    Value key;
} KeyedItem;

/* This is a merge sort of its own, since a failing comparison must not longjmp out of qsort. */
static void keyed_sort(Jinja *jinja, KeyedItem *all, KeyedItem *scratch, int64_t count, int wanted)
{
    if (count < 2)
        return;
    int64_t half = count / 2;
    keyed_sort(jinja, all, scratch, half, wanted);
    keyed_sort(jinja, all + half, scratch, count - half, wanted);
    memcpy(scratch, all, (size_t)half * sizeof(KeyedItem));
    for (int64_t left = 0, right = half, to = 0; left < half; to++) {
        bool overtakes = right < count && value_order(jinja, all[right].key, scratch[left].key) == wanted;
        all[to] = overtakes ? all[right++] : scratch[left++];
    }
}

Value list_sort(Jinja *jinja, Value items, Value keys, bool descending)
{
    KeyedItem *all = JINJA_NEW(jinja, KeyedItem, items.size);
    for (int64_t i = 0; i < items.size; i++)
        all[i] = (KeyedItem){items.items[i], keys.items[i]};
    keyed_sort(jinja, all, JINJA_NEW(jinja, KeyedItem, items.size / 2), items.size,
               descending ? ORDER_GREATER : ORDER_LESS);
    Value sorted = value_array(jinja, VALUE_LIST, items.size);
    for (int64_t i = 0; i < items.size; i++)
        sorted.items[i] = all[i].item;
    return sorted;
}
