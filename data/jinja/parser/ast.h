/* The tree of a compiled template. Rendering never changes it. */
#pragma once

#include "data/jinja/builtins/builtins.h"

/* Each comment lists the children. Those in brackets may be NULL. */
typedef enum {
    AST_LITERAL,
    AST_NAME,
    AST_LIST,        /* items */
    AST_TUPLE,       /* items */
    AST_DICT,        /* key, value, key, value... */
    AST_OPERATOR,    /* operands */
    AST_COMPARISON,  /* first operand, then an operator with one operand for each link of the chain */
    AST_AND,         /* left, right */
    AST_OR,          /* left, right */
    AST_CONDITIONAL, /* value, condition, [otherwise] */
    AST_FILTER,      /* subject, arguments */
    AST_TEST,        /* subject, arguments */
    AST_CALL,        /* function, arguments */
    AST_CAPTURE,     /* body: what it writes, as a string */

    AST_KEYWORD,     /* value: an argument; or [default]: a macro's parameter */
    AST_STAR_ARGS,   /* list, for *list */
    AST_STAR_KWARGS, /* dict, for **dict */
    AST_MEMBER,      /* namespace: the target of `set` */

    AST_BODY,       /* statements */
    AST_OUTPUT,     /* value */
    AST_IF,         /* condition, body, condition, body...; `else` has no condition */
    AST_FOR,        /* target, items, [condition], body, [else body] */
    AST_SET,        /* target, value */
    AST_MACRO,      /* parameters, body */
    AST_GENERATION, /* body */
    AST_BREAK,
    AST_CONTINUE,
} AstKind;

typedef struct AstNode {
    AstKind kind;
    int line;
    Value value;            /* a literal, or the name of what this stands for */
    const Builtin *builtin; /* of an operator, or of a filter or test that is known */
    struct AstNode **children;
    int count;
} AstNode;
