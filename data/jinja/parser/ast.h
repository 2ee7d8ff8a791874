/* The abstract syntax tree (AST) of a template. Rendering never changes it. */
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
    AST_COMPARISON,  /* first operand, then for each comparison an operator with one operand */
    AST_AND,         /* left, right */
    AST_OR,          /* left, right */
    AST_CONDITIONAL, /* value, condition, [otherwise] */
    AST_FILTER,      /* subject, arguments */
    AST_TEST,        /* subject, arguments */
    AST_CALL,        /* function, arguments */
    AST_CAPTURE,     /* body: what it writes, as a string */

    AST_KEYWORD,     /* value, for a keyword argument; or [default], for a macro's parameter */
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
    Value value;            /* a literal's value, or else the name that the node carries */
    const Builtin *builtin; /* what implements an operator, or a filter or test that is known */
    struct AstNode **children;
    int count;
} AstNode;
