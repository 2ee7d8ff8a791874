/* The grammar of expressions, from the tightest binding to the loosest. */
#include "data/jinja/parser/parser.h"

static AstNode *literal_create(JinjaParser *parser, Value value)
{
    AstNode *literal = ast_create(parser, AST_LITERAL);
    literal->value = value;
    return literal;
}

static AstNode *operator_create(JinjaParser *parser, const char *symbol, AstNode *operand)
{
    AstNode *node = ast_wrap(parser, AST_OPERATOR, operand);
    node->builtin = builtin_find(jinja_operators, string_of(symbol));
    return node;
}

/* Adjacent string literals are concatenated. */
static AstNode *literal_parse(JinjaParser *parser)
{
    Value value = parser->token++->value;
    while (value.kind == VALUE_STRING && parser->token->kind == TOKEN_LITERAL &&
           parser->token->value.kind == VALUE_STRING)
        value = value_concat(parser->jinja, value, parser->token++->value);
    value.spare = NULL; /* otherwise a render would append into the shared template */
    return literal_create(parser, value);
}

static AstNode *name_parse(JinjaParser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return literal_create(parser, value_boolean(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return literal_create(parser, value_boolean(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return literal_create(parser, value_none());
    AstNode *name = literal_create(parser, parser_name(parser));
    name->kind = AST_NAME;
    return name;
}

static AstNode *items_parse(JinjaParser *parser, AstKind kind, const char *closing)
{
    AstNode *items = ast_create(parser, kind);
    while (parser_next_item(parser, items->count == 0, closing)) {
        ast_add_child(parser, items, expression_parse(parser));
        if (kind == AST_DICT) {
            parser_expect(parser, ":");
            ast_add_child(parser, items, expression_parse(parser));
        }
    }
    return items;
}

static AstNode *primary_parse(JinjaParser *parser)
{
    if (parser->token->kind == TOKEN_LITERAL)
        return literal_parse(parser);
    if (parser->token->kind == TOKEN_NAME)
        return name_parse(parser);
    if (parser_accept(parser, "["))
        return items_parse(parser, AST_LIST, "]");
    if (parser_accept(parser, "{"))
        return items_parse(parser, AST_DICT, "}");
    if (!parser_accept(parser, "("))
        parser_fail(parser, "a value");
    AstNode *inner =
        parser_peek_is(parser, ")") ? ast_create(parser, AST_TUPLE) : tuple_parse(parser, expression_parse);
    parser_expect(parser, ")");
    return inner;
}

static AstNode *argument_parse(JinjaParser *parser)
{
    if (parser_accept(parser, "*"))
        return ast_wrap(parser, AST_STAR_ARGS, expression_parse(parser));
    if (parser_accept(parser, "**"))
        return ast_wrap(parser, AST_STAR_KWARGS, expression_parse(parser));
    const JinjaToken *start = parser->token;
    if (start->kind != TOKEN_NAME || start[1].kind != TOKEN_SYMBOL || !string_is(start[1].value, "="))
        return expression_parse(parser);
    parser->token += 2;
    AstNode *named = ast_wrap(parser, AST_KEYWORD, expression_parse(parser));
    named->value = start->value;
    return named;
}

/* This starts after the opening bracket. */
static AstNode *arguments_parse(JinjaParser *parser, AstNode *call)
{
    while (parser_next_item(parser, call->count == 1, ")"))
        ast_add_child(parser, call, argument_parse(parser));
    return call;
}

static AstNode *bound_parse(JinjaParser *parser)
{
    bool omitted = parser_peek_is(parser, ":") || parser_peek_is(parser, "]");
    return omitted ? literal_create(parser, value_none()) : expression_parse(parser);
}

static AstNode *subscript_parse(JinjaParser *parser, AstNode *owner)
{
    AstNode *subscript = operator_create(parser, "[]", owner);
    ast_add_child(parser, subscript, parser_peek_is(parser, "]") ? primary_parse(parser) : bound_parse(parser));
    while (subscript->count < 4 && parser_accept(parser, ":")) {
        subscript->builtin = builtin_find(jinja_operators, string_of("[:]"));
        ast_add_child(parser, subscript, bound_parse(parser));
    }
    parser_expect(parser, "]");
    return subscript;
}

static AstNode *attribute_parse(JinjaParser *parser, AstNode *owner)
{
    bool index = parser->token->value.kind == VALUE_INTEGER;
    AstNode *key = index ? literal_parse(parser) : literal_create(parser, parser_name(parser));
    return ast_add_child(parser, operator_create(parser, index ? "[]" : ".", owner), key);
}

static AstNode *postfix_parse(JinjaParser *parser, AstNode *node)
{
    for (;;) {
        if (parser_accept(parser, "."))
            node = attribute_parse(parser, node);
        else if (parser_accept(parser, "["))
            node = subscript_parse(parser, node);
        else if (parser_accept(parser, "("))
            node = arguments_parse(parser, ast_wrap(parser, AST_CALL, node));
        else
            return node;
    }
}

static AstNode *builtin_parse(JinjaParser *parser, AstKind kind, AstNode *subject)
{
    AstNode *call = ast_wrap(parser, kind, subject);
    call->value = parser_name(parser);
    call->builtin =
        builtin_lookup(parser->jinja, kind == AST_FILTER ? BUILTIN_FILTER : BUILTIN_TEST, call->value, false);
    return call;
}

AstNode *filter_parse(JinjaParser *parser, AstNode *subject)
{
    AstNode *filter = builtin_parse(parser, AST_FILTER, subject);
    return parser_accept(parser, "(") ? arguments_parse(parser, filter) : filter;
}

/* One argument needs no brackets, as in `is divisibleby 3`. */
static AstNode *test_parse(JinjaParser *parser, AstNode *subject)
{
    bool negated = parser_accept(parser, "not");
    AstNode *test = builtin_parse(parser, AST_TEST, subject);
    bool joins = parser_peek_is(parser, "else") || parser_peek_is(parser, "or") || parser_peek_is(parser, "and");
    if (parser_accept(parser, "("))
        arguments_parse(parser, test);
    else if (parser->token->kind == TOKEN_SYMBOL ? parser_peek_is(parser, "[") || parser_peek_is(parser, "{") : !joins)
        ast_add_child(parser, test, postfix_parse(parser, primary_parse(parser)));
    return negated ? operator_create(parser, "not", test) : test;
}

static AstNode *signed_parse(JinjaParser *parser)
{
    if (parser_accept(parser, "-"))
        return operator_create(parser, "-x", parser_nest(parser, signed_parse));
    if (parser_accept(parser, "+"))
        return operator_create(parser, "+x", parser_nest(parser, signed_parse));
    return postfix_parse(parser, primary_parse(parser));
}

static AstNode *filtered_parse(JinjaParser *parser)
{
    for (AstNode *node = signed_parse(parser);;) {
        if (parser_accept(parser, "|"))
            node = filter_parse(parser, node);
        else if (parser_accept(parser, "is"))
            node = test_parse(parser, node);
        else
            return node;
    }
}

/* Accepts any symbol of a NULL-terminated list and returns it, or returns NULL. */
static const char *symbol_accept(JinjaParser *parser, const char *const *symbols)
{
    while (*symbols && !parser_accept(parser, *symbols))
        symbols++;
    return *symbols;
}

static AstNode *arithmetic_parse(JinjaParser *parser, int level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == COUNT_OF(levels))
        return filtered_parse(parser);
    AstNode *left = arithmetic_parse(parser, level + 1);
    for (;;) {
        const char *symbol = symbol_accept(parser, levels[level]);
        if (!symbol)
            break;
        left = operator_create(parser, symbol, left);
        ast_add_child(parser, left, arithmetic_parse(parser, level + 1));
    }
    return left;
}

static AstNode *comparison_parse(JinjaParser *parser)
{
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not", NULL};
    AstNode *first = arithmetic_parse(parser, 0);
    AstNode *comparison = NULL;
    for (;;) {
        const char *symbol = symbol_accept(parser, symbols);
        if (!symbol)
            break;
        if (strcmp(symbol, "not") == 0) {
            parser_expect(parser, "in");
            symbol = "not in";
        }
        AstNode *next = ast_wrap(parser, AST_OPERATOR, arithmetic_parse(parser, 0));
        next->builtin = builtin_find(jinja_tests, string_of(symbol));
        comparison = ast_add_child(parser, comparison ? comparison : ast_wrap(parser, AST_COMPARISON, first), next);
    }
    return comparison ? comparison : first;
}

static AstNode *negation_parse(JinjaParser *parser)
{
    return parser_accept(parser, "not") ? operator_create(parser, "not", parser_nest(parser, negation_parse))
                                        : comparison_parse(parser);
}

static AstNode *logic_parse(JinjaParser *parser, AstKind kind, const char *word, AstNode *(*rule)(JinjaParser *parser))
{
    AstNode *left = rule(parser);
    while (parser_accept(parser, word)) {
        left = ast_wrap(parser, kind, left);
        ast_add_child(parser, left, rule(parser));
    }
    return left;
}

static AstNode *conjunction_parse(JinjaParser *parser)
{
    return logic_parse(parser, AST_AND, "and", negation_parse);
}

AstNode *disjunction_parse(JinjaParser *parser)
{
    return logic_parse(parser, AST_OR, "or", conjunction_parse);
}

static AstNode *conditional_parse(JinjaParser *parser)
{
    AstNode *value = disjunction_parse(parser);
    while (parser_accept(parser, "if")) {
        value = ast_wrap(parser, AST_CONDITIONAL, value);
        ast_add_child(parser, value, disjunction_parse(parser));
        ast_add_child(parser, value, parser_accept(parser, "else") ? expression_parse(parser) : NULL);
    }
    return value;
}

AstNode *expression_parse(JinjaParser *parser)
{
    return parser_nest(parser, conditional_parse);
}

AstNode *tuple_parse(JinjaParser *parser, AstNode *(*rule)(JinjaParser *parser))
{
    AstNode *first = rule(parser);
    if (!parser_peek_is(parser, ","))
        return first;
    AstNode *tuple = ast_wrap(parser, AST_TUPLE, first);
    while (parser_accept(parser, ",") && !parser_peek_is(parser, ")") && !parser_peek_is(parser, "}}") &&
           !parser_peek_is(parser, "%}"))
        ast_add_child(parser, tuple, rule(parser));
    return tuple;
}
