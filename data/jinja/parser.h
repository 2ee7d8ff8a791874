/* Recursive descent over the tokens, with Jinja2's grammar. */
#pragma once

#include "data/jinja/lexer.h"
#include "data/jinja/syntax.h"

const Syntax *template_parse(Jinja *jinja, const char *source);

/* The rest is shared by the parsers of statements and of expressions. */
typedef struct {
    Jinja *jinja;
    const Token *token;
    int nesting;
    bool in_loop;
} Parser;

/* Each `word` is a name or a symbol. */
bool parser_sees(const Parser *parser, const char *word);
bool parser_accept(Parser *parser, const char *word);
void parser_expect(Parser *parser, const char *word);
Value parser_name(Parser *parser);

/* At the current token. */
__attribute__((noreturn)) void parser_fail(Parser *parser, const char *expected);

/* Runs a rule that can lead back to itself. */
Syntax *parser_nest(Parser *parser, Syntax *(*rule)(Parser *parser));

/* Steps to the next item between brackets, past its comma; or past `closing`, and then it is false. */
bool parser_next_item(Parser *parser, bool first, const char *closing);

/* On the line of the last token read. */
Syntax *syntax_create(Parser *parser, SyntaxKind kind);
Syntax *syntax_add(Parser *parser, Syntax *parent, Syntax *child);

/* A new node with its first child. */
Syntax *syntax_wrap(Parser *parser, SyntaxKind kind, Syntax *child);

Syntax *expression_parse(Parser *parser);

/* An expression that stops before `if`. */
Syntax *disjunction_parse(Parser *parser);

/* One item, or a tuple if there is a comma. */
Syntax *tuple_parse(Parser *parser, Syntax *(*rule)(Parser *parser));

/* From the filter's name on. */
Syntax *filter_parse(Parser *parser, Syntax *subject);
