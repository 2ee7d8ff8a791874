/* Looks up attributes, items and slices, by Python's and Jinja2's rules. */
#include "data/jinja/values/access.h"

#include "data/jinja/builtins/builtins.h"
#include "data/jinja/runtime/loop.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

static const Builtin *method_find(Value owner, Value name)
{
    if (owner.kind == VALUE_DICT)
        return builtin_find(dict_methods, name);
    if (owner.kind == VALUE_STRING)
        return builtin_find(string_methods, name);
    if (owner.kind == VALUE_LOOP)
        return builtin_find(loop_methods, name);
    return owner.kind & VALUE_ARRAY ? builtin_find(list_methods, name) : NULL;
}

Value value_attribute(Jinja *jinja, Value owner, Value name)
{
    const Builtin *method = method_find(value_expect(jinja, owner, VALUE_DEFINED), name);
    jinja_count_steps(jinja, 4);
    if (method)
        return method->run ? value_function(jinja, (JinjaFunction){method, owner}) : value_undefined(name);
    if (owner.kind == VALUE_LOOP)
        return loop_attribute(jinja, owner.loop, name);
    Value dict = owner.kind == VALUE_NAMESPACE ? *owner.cell : owner;
    const Value *found = dict.kind == VALUE_DICT ? dict_find(jinja, dict, name) : NULL;
    return found ? *found : value_undefined(name);
}

/* Converts a Python index to an offset in items, or in a string's bytes. A negative index counts from the end. The
 * result is -1 before the start, and at least the size beyond the end. */
static int64_t index_offset(Jinja *jinja, Value owner, int64_t index)
{
    if (owner.kind != VALUE_STRING)
        return index < 0 ? max_i64(-1, index + owner.size) : index;
    int64_t at = index < 0 ? owner.size : 0;
    int64_t remaining = index;
    for (; remaining > 0 && at < owner.size; remaining--)
        at = string_next(owner, at);
    for (; remaining < 0 && at >= 0; remaining++)
        at = string_previous(owner, at);
    jinja_count_steps(jinja, index < 0 ? remaining - index : index - remaining);
    return at;
}

Value value_item(Jinja *jinja, Value owner, Value key)
{
    const Value *found = owner.kind == VALUE_DICT ? dict_find(jinja, owner, key) : NULL;
    if (found)
        return *found;
    if (!(owner.kind & (VALUE_STRING | VALUE_ARRAY) && key.kind & VALUE_INTEGRAL))
        return value_attribute(jinja, owner, key);
    int64_t at = index_offset(jinja, owner, key.integer);
    if (at < 0 || at >= owner.size)
        return value_undefined(key);
    return owner.kind == VALUE_STRING ? value_view(owner, at, string_next(owner, at)) : owner.items[at];
}

/* A bound lies in [0, size] going forward, and in [-1, size - 1] going backward. */
static int64_t slice_bound(Jinja *jinja, Value owner, Value bound, bool backward, bool at_end)
{
    int64_t at = at_end ? owner.size : -1;
    if (bound.kind & VALUE_NOT_NONE)
        at = index_offset(jinja, owner, value_to_integer(jinja, bound));
    return backward ? min_i64(max_i64(at, -1), owner.size - 1) : min_i64(max_i64(at, 0), owner.size);
}

Value value_slice(Jinja *jinja, Value owner, Value start, Value stop, Value step)
{
    value_expect(jinja, owner, VALUE_STRING | VALUE_ARRAY);
    int64_t stride = step.kind & VALUE_NOT_NONE ? value_to_integer(jinja, step) : 1;
    if (stride == 0)
        jinja_fail(jinja, "a slice cannot have a step of 0");
    bool backward = stride < 0;
    Value source = stride == 1 ? owner : value_to_list(jinja, owner);
    int64_t first = slice_bound(jinja, source, start, backward, backward);
    int64_t end = slice_bound(jinja, source, stop, backward, !backward);
    if (stride == 1)
        return value_view(owner, first, end);
    Value sliced = value_empty(VALUE_LIST);
    /* A larger stride gives the same items, and could overflow. */
    stride = max_i64(-source.size, min_i64(stride, source.size));
    for (int64_t at = first; backward ? at > end : at < end; at += stride)
        list_append(jinja, &sliced, source.items[at]);
    return owner.kind == VALUE_STRING ? strings_join(jinja, sliced, string_of("")) : value_as(owner.kind, sliced);
}
