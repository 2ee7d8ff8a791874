/* A recursive-descent parser for Jinja2's grammar. */
#pragma once

#include "data/jinja/parser/ast.h"
#include "data/jinja/parser/lexer.h"

/* Returns the template's syntax tree. */
const AstNode *template_parse(Jinja *jinja, const char *source);

/* The rest is shared by the parsers of statements and of expressions. */
typedef struct {
    Jinja *jinja;
    const JinjaToken *token;
    int nesting;
    bool in_loop;
} JinjaParser;

/* Each `word` is a name or a symbol. To accept it is to move past it if it is next, and to expect it is to fail if it
 * is not. */
bool parser_peek_is(const JinjaParser *parser, const char *word);
bool parser_accept(JinjaParser *parser, const char *word);
void parser_expect(JinjaParser *parser, const char *word);
Value parser_name(JinjaParser *parser);

/* Fails with "expected ..., not" the current token. */
__attribute__((noreturn)) void parser_fail(JinjaParser *parser, const char *expected);

/* Runs a recursive rule, within the limit on nesting. */
AstNode *parser_nest(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser));

/* Moves to the next item between brackets, past its comma, and returns true. At `closing` it moves past that and
 * returns false. */
bool parser_next_item(JinjaParser *parser, bool first, const char *closing);

/* Returns a new node, on the line of the last token that was read. */
AstNode *ast_create(JinjaParser *parser, AstKind kind);
/* Returns the parent. */
AstNode *ast_add_child(JinjaParser *parser, AstNode *parent, AstNode *child);

/* Returns a new node with its first child. */
AstNode *ast_wrap(JinjaParser *parser, AstKind kind, AstNode *child);

AstNode *expression_parse(JinjaParser *parser);

/* Parses an expression that stops before `if`. */
AstNode *disjunction_parse(JinjaParser *parser);

/* Parses one item, or a tuple if a comma follows it. */
AstNode *tuple_parse(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser));

/* Parses a filter, from its name on. */
AstNode *filter_parse(JinjaParser *parser, AstNode *subject);
