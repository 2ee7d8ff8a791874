/* The parser's access to tokens, and the building of nodes. */
#include "data/jinja/parser/parser.h"

bool parser_peek_is(const JinjaParser *parser, const char *word)
{
    const JinjaToken *token = parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && string_is(token->value, word);
}

bool parser_accept(JinjaParser *parser, const char *word)
{
    bool seen = parser_peek_is(parser, word);
    if (seen)
        parser->token++;
    return seen;
}

void parser_expect(JinjaParser *parser, const char *word)
{
    if (!parser_accept(parser, word))
        parser_fail(parser, pool_format(parser->jinja->pool, "'%s'", word));
}

Value parser_name(JinjaParser *parser)
{
    if (parser->token->kind != TOKEN_NAME)
        parser_fail(parser, "a name");
    return parser->token++->value;
}

void parser_fail(JinjaParser *parser, const char *expected)
{
    const JinjaToken *token = parser->token;
    parser->jinja->line = token->line;
    if (token->kind == TOKEN_LITERAL)
        jinja_fail(parser->jinja, "expected %s, not %s", expected, value_kind_name(token->value));
    jinja_fail(parser->jinja, "expected %s, not '%.*s'", expected, STRING_PRINTF_ARGS(token->value));
}

AstNode *parser_nest(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser))
{
    parser->jinja->line = parser->token->line;
    parser->nesting++;
    if (parser->nesting > JINJA_MAX_NESTING)
        jinja_fail(parser->jinja, "blocks and brackets nest more than %d deep; move some into a macro",
                   JINJA_MAX_NESTING);
    AstNode *node = rule(parser);
    parser->nesting--;
    return node;
}

bool parser_next_item(JinjaParser *parser, bool first, const char *closing)
{
    if (!first && !parser_accept(parser, ",") && !parser_peek_is(parser, closing))
        parser_fail(parser, pool_format(parser->jinja->pool, "',' or '%s'", closing));
    return !parser_accept(parser, closing);
}

AstNode *ast_create(JinjaParser *parser, AstKind kind)
{
    AstNode *node = JINJA_NEW(parser->jinja, AstNode, 1);
    *node = (AstNode){kind, parser->token[-1].line};
    return node;
}

AstNode *ast_add_child(JinjaParser *parser, AstNode *parent, AstNode *child)
{
    POOL_APPEND(parser->jinja->pool, parent->children, parent->count, child);
    return parent;
}

AstNode *ast_wrap(JinjaParser *parser, AstKind kind, AstNode *child)
{
    return ast_add_child(parser, ast_create(parser, kind), child);
}
