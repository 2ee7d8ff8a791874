/* Recursive descent over the tokens, with Jinja2's grammar. */
#pragma once

#include "data/jinja/parser/ast.h"
#include "data/jinja/parser/lexer.h"

const AstNode *template_parse(Jinja *jinja, const char *source);

/* The rest is shared by the parsers of statements and of expressions. */
typedef struct {
    Jinja *jinja;
    const JinjaToken *token;
    int nesting;
    bool in_loop;
} JinjaParser;

/* Each `word` is a name or a symbol. */
bool parser_peek_is(const JinjaParser *parser, const char *word);
bool parser_accept(JinjaParser *parser, const char *word);
void parser_expect(JinjaParser *parser, const char *word);
Value parser_name(JinjaParser *parser);

/* At the current token. */
__attribute__((noreturn)) void parser_fail(JinjaParser *parser, const char *expected);

/* Runs a rule that can lead back to itself. */
AstNode *parser_nest(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser));

/* Steps to the next item between brackets, past its comma; or past `closing`, and then it is false. */
bool parser_next_item(JinjaParser *parser, bool first, const char *closing);

/* On the line of the last token read. */
AstNode *ast_create(JinjaParser *parser, AstKind kind);
AstNode *ast_add_child(JinjaParser *parser, AstNode *parent, AstNode *child);

/* A new node with its first child. */
AstNode *ast_wrap(JinjaParser *parser, AstKind kind, AstNode *child);

AstNode *expression_parse(JinjaParser *parser);

/* An expression that stops before `if`. */
AstNode *disjunction_parse(JinjaParser *parser);

/* One item, or a tuple if there is a comma. */
AstNode *tuple_parse(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser));

/* From the filter's name on. */
AstNode *filter_parse(JinjaParser *parser, AstNode *subject);
