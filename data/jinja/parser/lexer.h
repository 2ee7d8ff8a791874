/* A template as tokens. Comments are gone, and the white space around tags is trimmed as Jinja2 trims it with
 * trim_blocks and lstrip_blocks. */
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

/* The last has the kind TOKEN_END. */
const JinjaToken *template_tokenize(Jinja *jinja, const char *source);
