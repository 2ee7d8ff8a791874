/* Looks up built-ins, binds their arguments and calls them. */
#include "data/jinja/builtins/builtins.h"

#include "core/text.h"

Value value_function(Jinja *jinja, JinjaFunction function)
{
    JinjaFunction *copy = JINJA_NEW(jinja, JinjaFunction, 1);
    *copy = function;
    return (Value){.kind = VALUE_FUNCTION, .function = copy};
}

const Builtin *builtin_find(const Builtin *table, Value name)
{
    for (; table->name && name.kind == VALUE_STRING && name.size; table++)
        if (table->name[0] == name.bytes[0] && string_is(name, table->name))
            return table;
    return NULL;
}

const Builtin *builtin_lookup(Jinja *jinja, BuiltinKind kind, Value name, bool needed)
{
    static const Builtin *const tables[][3] = {
        [BUILTIN_FILTER] = {jinja_filters, jinja_sequence_filters},
        [BUILTIN_TEST] = {jinja_tests},
    };
    const Builtin *found = NULL;
    for (const Builtin *const *table = tables[kind]; *table && !found; table++)
        found = builtin_find(*table, name);
    if (found || !needed)
        return found;
    StringList known = {0};
    for (const Builtin *const *table = tables[kind]; *table; table++)
        for (const Builtin *row = *table; row->name; row++)
            POOL_APPEND(jinja->pool, known.items, known.count, row->name);
    const char *word = pool_format(jinja->pool, "%.*s", STRING_PRINTF_ARGS(value_expect(jinja, name, VALUE_STRING)));
    const char *closest = text_closest_match(word, known);
    jinja_fail(jinja, "unknown %s '%s'; %s", kind == BUILTIN_FILTER ? "filter" : "test", word,
               closest ? pool_format(jinja->pool, "did you mean '%s'?", closest)
                       : "docs/reference/chat-templates.md lists those supported");
}

static void arguments_bind(Jinja *jinja, const Builtin *builtin, BuiltinCall *call, Value positional, Value named)
{
    int count = 0;
    while (count < BUILTIN_MAX_PARAMETERS && builtin->parameters[count])
        count++;
    if (positional.size > count)
        jinja_fail(jinja, "'%s' was given too many arguments; it takes at most %d", builtin->name, count);
    memcpy(call->arguments, positional.items, (size_t)positional.size * sizeof(Value));
    for (int64_t i = 0; i < named.size; i += 2) {
        int64_t at = positional.size;
        while (at < count && !string_is(named.items[i], builtin->parameters[at]))
            at++;
        if (at == count)
            jinja_fail(jinja, "'%s' takes no further argument '%.*s'", builtin->name,
                       STRING_PRINTF_ARGS(named.items[i]));
        call->arguments[at] = named.items[i + 1];
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->arguments[i].kind == VALUE_ABSENT)
            jinja_fail(jinja, "'%s' needs its argument '%s'", builtin->name, builtin->parameters[i]);
}

Value builtin_call(Jinja *jinja, const Builtin *builtin, Value self, Value positional, Value named)
{
    enum { BUILTIN_DEPTH = 3 }; /* `map` can call itself, and takes the stack of several more levels */
    BuiltinCall call = {.self = self, .variant = builtin->variant};
    if (builtin->required == VARIADIC) {
        call.arguments[0] = positional;
        call.arguments[1] = named;
    } else {
        arguments_bind(jinja, builtin, &call, positional, named);
    }
    jinja_count_steps(jinja, 6);
    jinja->depth += BUILTIN_DEPTH;
    jinja_enter(jinja);
    jinja->operation = builtin->name;
    Value result = builtin->run(jinja, &call);
    jinja_leave(jinja);
    jinja->depth -= BUILTIN_DEPTH;
    return result;
}

Value operator_apply(Jinja *jinja, const char *symbol, Value left, Value right)
{
    const Builtin *builtin = builtin_find(jinja_operators, string_of(symbol));
    ASSERT(builtin);
    jinja_count_steps(jinja, 10);
    return builtin->run(jinja, &(BuiltinCall){left, {right}, builtin->variant});
}
