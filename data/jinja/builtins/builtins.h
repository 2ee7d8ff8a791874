/* Jinja's built-ins. Operators, filters, tests, methods and global functions are all rows of one form, in a table for
 * each. */
#pragma once

#include "data/jinja/values/value.h"

enum {
    BUILTIN_MAX_PARAMETERS = 4,
    VARIADIC = -1, /* as `required`, it means *args and **kwargs: the two arguments are a tuple and a dict */
};

typedef struct {
    Value self; /* what is filtered or tested, a method's owner, or the left operand */
    Value arguments[BUILTIN_MAX_PARAMETERS];
    int variant;
} BuiltinCall;

/* A table ends with a row that has no name. */
typedef struct {
    const char *name;
    Value (*run)(Jinja *jinja, const BuiltinCall *call);
    int variant;  /* tells apart the rows that share a function */
    int required; /* how many of the parameters must be given */
    const char *parameters[BUILTIN_MAX_PARAMETERS];
} Builtin;

extern const Builtin jinja_operators[], jinja_filters[], jinja_sequence_filters[], jinja_tests[], jinja_globals[];
extern const Builtin string_methods[], list_methods[], dict_methods[], loop_methods[];

/* A callable: a built-in bound to its owner, or a macro with the scope that it closes over. */
typedef struct JinjaFunction {
    const Builtin *builtin;
    Value self;
    const struct AstNode *macro;
    struct JinjaScope *scope;
} JinjaFunction;

Value value_function(Jinja *jinja, JinjaFunction function);

/* Returns the table's row of this name, or NULL. */
const Builtin *builtin_find(const Builtin *table, Value name);

typedef enum { BUILTIN_FILTER, BUILTIN_TEST } BuiltinKind;

/* Finds a filter or a test. An unknown name fails if it is `needed`, and otherwise returns NULL. */
const Builtin *builtin_lookup(Jinja *jinja, BuiltinKind kind, Value name, bool needed);

Value builtin_call(Jinja *jinja, const Builtin *builtin, Value self, Value positional, Value named);

/* Returns `left symbol right`, for a row of jinja_operators. */
Value operator_apply(Jinja *jinja, const char *symbol, Value left, Value right);
