/* The tree of a compiled template. Rendering never changes it. */
#pragma once

#include "data/jinja/builtins.h"

/* Each comment lists the children. Those in brackets may be NULL. */
typedef enum {
    SYNTAX_LITERAL,
    SYNTAX_NAME,
    SYNTAX_LIST,        /* items */
    SYNTAX_TUPLE,       /* items */
    SYNTAX_DICT,        /* key, value, key, value... */
    SYNTAX_OPERATOR,    /* operands */
    SYNTAX_COMPARISON,  /* first operand, then an operator with one operand for each link of the chain */
    SYNTAX_AND,         /* left, right */
    SYNTAX_OR,          /* left, right */
    SYNTAX_CONDITIONAL, /* value, condition, [otherwise] */
    SYNTAX_FILTER,      /* subject, arguments */
    SYNTAX_TEST,        /* subject, arguments */
    SYNTAX_CALL,        /* function, arguments */
    SYNTAX_CAPTURE,     /* body: what it writes, as a string */

    SYNTAX_NAMED,        /* value: an argument; or [default]: a macro's parameter */
    SYNTAX_SPREAD,       /* list, for *list */
    SYNTAX_SPREAD_NAMED, /* dict, for **dict */
    SYNTAX_MEMBER,       /* namespace: the target of `set` */

    SYNTAX_BODY,       /* statements */
    SYNTAX_OUTPUT,     /* value */
    SYNTAX_IF,         /* condition, body, condition, body...; `else` has no condition */
    SYNTAX_FOR,        /* target, items, [condition], body, [else body] */
    SYNTAX_SET,        /* target, value */
    SYNTAX_MACRO,      /* parameters, body */
    SYNTAX_GENERATION, /* body */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE,
} SyntaxKind;

typedef struct Syntax {
    SyntaxKind kind;
    int line;
    Value value;            /* a literal, or the name of what this stands for */
    const Builtin *builtin; /* of an operator, or of a filter or test that is known */
    struct Syntax **children;
    int count;
} Syntax;
