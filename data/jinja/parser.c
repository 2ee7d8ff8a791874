#include "data/jinja/parser.h"

bool parser_sees(const Parser *parser, const char *word)
{
    const Token *token = parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && string_is(token->value, word);
}

bool parser_accept(Parser *parser, const char *word)
{
    bool seen = parser_sees(parser, word);
    parser->token += seen;
    return seen;
}

void parser_expect(Parser *parser, const char *word)
{
    if (!parser_accept(parser, word))
        parser_fail(parser, pool_format(parser->jinja->pool, "'%s'", word));
}

Value parser_name(Parser *parser)
{
    if (parser->token->kind != TOKEN_NAME)
        parser_fail(parser, "a name");
    return parser->token++->value;
}

void parser_fail(Parser *parser, const char *expected)
{
    const Token *token = parser->token;
    parser->jinja->line = token->line;
    if (token->kind == TOKEN_LITERAL)
        jinja_fail(parser->jinja, "expected %s, not %s", expected, value_kind_name(token->value));
    jinja_fail(parser->jinja, "expected %s, not '%.*s'", expected, STRING_SHOWN(token->value));
}

Syntax *parser_nest(Parser *parser, Syntax *(*rule)(Parser *parser))
{
    parser->jinja->line = parser->token->line;
    if (++parser->nesting > JINJA_MOST_NESTING)
        jinja_fail(parser->jinja, "blocks and brackets nest more than %d deep; move some into a macro",
                   JINJA_MOST_NESTING);
    Syntax *syntax = rule(parser);
    parser->nesting--;
    return syntax;
}

bool parser_next_item(Parser *parser, bool first, const char *closing)
{
    if (!first && !parser_accept(parser, ",") && !parser_sees(parser, closing))
        parser_fail(parser, pool_format(parser->jinja->pool, "',' or '%s'", closing));
    return !parser_accept(parser, closing);
}

Syntax *syntax_create(Parser *parser, SyntaxKind kind)
{
    Syntax *syntax = JINJA_NEW(parser->jinja, Syntax, 1);
    *syntax = (Syntax){kind, parser->token[-1].line};
    return syntax;
}

Syntax *syntax_add(Parser *parser, Syntax *parent, Syntax *child)
{
    POOL_APPEND(parser->jinja->pool, parent->children, parent->count, child);
    return parent;
}

Syntax *syntax_wrap(Parser *parser, SyntaxKind kind, Syntax *child)
{
    return syntax_add(parser, syntax_create(parser, kind), child);
}
