/* The lexer. It drops comments, and trims the white space around tags as Jinja2 does with trim_blocks and
 * lstrip_blocks. */
#pragma once

#include "data/jinja/values/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT, /* outside tags */
    TOKEN_NAME,
    TOKEN_SYMBOL, /* the delimiters of tags too */
    TOKEN_LITERAL,
} JinjaTokenKind;

typedef struct {
    JinjaTokenKind kind;
    int line;
    Value value; /* a string, unless it is a number */
} JinjaToken;

/* Returns the tokens, of which the last has the kind TOKEN_END. */
const JinjaToken *template_tokenize(Jinja *jinja, const char *source);
