/* Executes `for` loops, and tracks which message an iteration writes. */
#include "data/jinja/runtime/loop.h"

#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/compare.h"

enum { PART_TARGET, PART_ITEMS, PART_CONDITION, PART_BODY, PART_ELSE };

typedef struct Loop {
    AstNode *const *parts;
    JinjaScope *outer;
    Value untested; /* the items that the loop's `if` has yet to test */
    Value passed;   /* the items that passed, with capacity for all */
    int64_t index;
    Value last_change;
} Loop;

/* Returns whether the loop has this iteration. Items are tested as late as possible, since the body may change the
 * outcome. */
static bool loop_has_index(Jinja *jinja, Loop *loop, int64_t index)
{
    while (loop->passed.size <= index && loop->untested.size) {
        Value item = loop->untested.items[0];
        loop->untested = value_view(loop->untested, 1, loop->untested.size);
        jinja_enter(jinja); /* a condition can recurse into another loop's */
        JinjaMemoryMark mark = jinja_mark(jinja);
        JinjaScope *scope = scope_create(jinja, loop->outer);
        target_assign(jinja, scope, loop->parts[PART_TARGET], item);
        if (value_is_truthy(expression_evaluate(jinja, scope, loop->parts[PART_CONDITION])))
            loop->passed.items[loop->passed.size++] = item;
        jinja_reclaim(jinja, mark);
        jinja_leave(jinja);
    }
    return index >= 0 && index < loop->passed.size;
}

static Loop *loop_create(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    Value items = expression_evaluate(jinja, scope, node->children[PART_ITEMS]);
    jinja->operation = "for";
    Loop *loop = JINJA_NEW(jinja, Loop, 1);
    *loop = (Loop){.parts = node->children, .outer = scope, .passed = value_to_list(jinja, items)};
    if (loop->parts[PART_CONDITION]) {
        loop->untested = loop->passed;
        loop->passed = value_view(value_array(jinja, VALUE_LIST, loop->untested.size), 0, 0);
    }
    return loop;
}

/* Templates write each message in an iteration of their outermost loop, unless an inner one goes over messages. */
static void iteration_begin(Jinja *jinja, TextOrigin outer, Value item)
{
    bool is_message = item.kind == VALUE_DICT && item.runs && item.runs->origin.kind == ORIGIN_TEMPLATE &&
                      !item.runs->origin.tool_call;
    jinja->position = outer;
    if (is_message || !outer.iteration) {
        jinja->last_serial++;
        jinja->position.iteration = jinja->last_serial;
        jinja->position.message = is_message ? item.runs->origin.message : 0;
    }
}

void loop_execute(Jinja *jinja, JinjaScope *scope, const AstNode *node)
{
    JinjaMemoryMark loop_mark = jinja_mark(jinja);
    Loop *loop = loop_create(jinja, scope, node);
    JinjaScope *shared = scope_create(jinja, scope);
    dict_set(jinja, &shared->names, string_of("loop"), (Value){.kind = VALUE_LOOP, .loop = loop});
    TextOrigin outer = jinja->position;
    bool finished_one = false; /* in Jinja2, `else` runs unless some iteration reached the end of the body */
    for (LoopControl control = LOOP_PROCEED; control != LOOP_BREAK && loop_has_index(jinja, loop, loop->index);
         loop->index++) {
        JinjaMemoryMark mark = jinja_mark(jinja);
        JinjaScope *iteration_scope = scope_create(jinja, shared);
        target_assign(jinja, iteration_scope, loop->parts[PART_TARGET], loop->passed.items[loop->index]);
        iteration_begin(jinja, outer, loop->passed.items[loop->index]);
        statement_execute(jinja, iteration_scope, loop->parts[PART_BODY]);
        control = jinja->loop_control;
        finished_one |= control == LOOP_PROCEED;
        jinja->loop_control = LOOP_PROCEED;
        jinja_reclaim(jinja, mark);
    }
    jinja->position = outer;
    if (!finished_one && loop->parts[PART_ELSE])
        statement_execute(jinja, scope_create(jinja, scope), loop->parts[PART_ELSE]);
    jinja_reclaim(jinja, loop_mark);
}

static Value loop_item(Jinja *jinja, Loop *loop, int64_t index, Value name)
{
    return loop_has_index(jinja, loop, index) ? loop->passed.items[index] : value_undefined(name);
}

static int64_t loop_length(Jinja *jinja, Loop *loop)
{
    loop_has_index(jinja, loop, INT64_MAX);
    return loop->passed.size;
}

Value loop_attribute(Jinja *jinja, Loop *loop, Value name)
{
    int64_t index = loop->index;
    if (string_is(name, "index0"))
        return value_integer(index);
    if (string_is(name, "index"))
        return value_integer(index + 1);
    if (string_is(name, "first"))
        return value_boolean(!loop_has_index(jinja, loop, index - 1));
    if (string_is(name, "last"))
        return value_boolean(!loop_has_index(jinja, loop, index + 1));
    if (string_is(name, "previtem"))
        return loop_item(jinja, loop, index - 1, name);
    if (string_is(name, "nextitem"))
        return loop_item(jinja, loop, index + 1, name);
    if (string_is(name, "depth0"))
        return value_integer(0);
    if (string_is(name, "depth"))
        return value_integer(1);
    if (string_is(name, "length"))
        return value_integer(loop_length(jinja, loop));
    if (string_is(name, "revindex0"))
        return value_integer(loop_length(jinja, loop) - index - 1);
    if (string_is(name, "revindex"))
        return value_integer(loop_length(jinja, loop) - index);
    return value_undefined(name);
}

static Value loop_cycle(Jinja *jinja, const BuiltinCall *call)
{
    Value choices = call->arguments[0];
    if (choices.size == 0)
        jinja_fail(jinja, "'cycle' needs values to take in turn");
    return choices.items[call->self.loop->index % choices.size];
}

static Value loop_changed(Jinja *jinja, const BuiltinCall *call)
{
    Loop *loop = call->self.loop;
    if (value_equal(jinja, loop->last_change, call->arguments[0]))
        return value_boolean(false);
    loop->last_change = call->arguments[0];
    jinja->escapes++;
    return value_boolean(true);
}

const Builtin loop_methods[] = {
    {.name = "cycle", .run = loop_cycle, .variant = 0, .required = VARIADIC},
    {.name = "changed", .run = loop_changed, .variant = 0, .required = VARIADIC},
    {0},
};
