/* The grammar of expressions, from the tightest binding to the loosest. */
#include "data/jinja/parser.h"

static Syntax *literal_create(Parser *parser, Value value)
{
    Syntax *literal = syntax_create(parser, SYNTAX_LITERAL);
    literal->value = value;
    return literal;
}

static Syntax *operator_create(Parser *parser, const char *symbol, Syntax *operand)
{
    Syntax *syntax = syntax_wrap(parser, SYNTAX_OPERATOR, operand);
    syntax->builtin = builtin_find(jinja_operators, string_of(symbol));
    return syntax;
}

/* Strings that follow each other are one. */
static Syntax *literal_parse(Parser *parser)
{
    Value value = parser->token++->value;
    while (value.kind == VALUE_STRING && parser->token->kind == TOKEN_LITERAL &&
           parser->token->value.kind == VALUE_STRING)
        value = value_join(parser->jinja, value, parser->token++->value);
    value.spare = NULL; /* or renderings would write into the template */
    return literal_create(parser, value);
}

static Syntax *name_parse(Parser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return literal_create(parser, value_boolean(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return literal_create(parser, value_boolean(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return literal_create(parser, value_none());
    Syntax *name = literal_create(parser, parser_name(parser));
    name->kind = SYNTAX_NAME;
    return name;
}

static Syntax *items_parse(Parser *parser, SyntaxKind kind, const char *closing)
{
    Syntax *items = syntax_create(parser, kind);
    while (parser_next_item(parser, items->count == 0, closing)) {
        syntax_add(parser, items, expression_parse(parser));
        if (kind == SYNTAX_DICT) {
            parser_expect(parser, ":");
            syntax_add(parser, items, expression_parse(parser));
        }
    }
    return items;
}

static Syntax *primary_parse(Parser *parser)
{
    if (parser->token->kind == TOKEN_LITERAL)
        return literal_parse(parser);
    if (parser->token->kind == TOKEN_NAME)
        return name_parse(parser);
    if (parser_accept(parser, "["))
        return items_parse(parser, SYNTAX_LIST, "]");
    if (parser_accept(parser, "{"))
        return items_parse(parser, SYNTAX_DICT, "}");
    if (!parser_accept(parser, "("))
        parser_fail(parser, "a value");
    Syntax *inner =
        parser_sees(parser, ")") ? syntax_create(parser, SYNTAX_TUPLE) : tuple_parse(parser, expression_parse);
    parser_expect(parser, ")");
    return inner;
}

static Syntax *argument_parse(Parser *parser)
{
    if (parser_accept(parser, "*"))
        return syntax_wrap(parser, SYNTAX_SPREAD, expression_parse(parser));
    if (parser_accept(parser, "**"))
        return syntax_wrap(parser, SYNTAX_SPREAD_NAMED, expression_parse(parser));
    const Token *start = parser->token;
    if (start->kind != TOKEN_NAME || start[1].kind != TOKEN_SYMBOL || !string_is(start[1].value, "="))
        return expression_parse(parser);
    parser->token += 2;
    Syntax *named = syntax_wrap(parser, SYNTAX_NAMED, expression_parse(parser));
    named->value = start->value;
    return named;
}

/* From after the opening bracket. */
static Syntax *arguments_parse(Parser *parser, Syntax *call)
{
    while (parser_next_item(parser, call->count == 1, ")"))
        syntax_add(parser, call, argument_parse(parser));
    return call;
}

static Syntax *bound_parse(Parser *parser)
{
    bool omitted = parser_sees(parser, ":") || parser_sees(parser, "]");
    return omitted ? literal_create(parser, value_none()) : expression_parse(parser);
}

static Syntax *subscript_parse(Parser *parser, Syntax *owner)
{
    Syntax *subscript = operator_create(parser, "[]", owner);
    syntax_add(parser, subscript, parser_sees(parser, "]") ? primary_parse(parser) : bound_parse(parser));
    while (subscript->count < 4 && parser_accept(parser, ":")) {
        subscript->builtin = builtin_find(jinja_operators, string_of("[:]"));
        syntax_add(parser, subscript, bound_parse(parser));
    }
    parser_expect(parser, "]");
    return subscript;
}

static Syntax *attribute_parse(Parser *parser, Syntax *owner)
{
    bool index = parser->token->value.kind == VALUE_INTEGER;
    Syntax *key = index ? literal_parse(parser) : literal_create(parser, parser_name(parser));
    return syntax_add(parser, operator_create(parser, index ? "[]" : ".", owner), key);
}

static Syntax *postfix_parse(Parser *parser, Syntax *syntax)
{
    for (;;) {
        if (parser_accept(parser, "."))
            syntax = attribute_parse(parser, syntax);
        else if (parser_accept(parser, "["))
            syntax = subscript_parse(parser, syntax);
        else if (parser_accept(parser, "("))
            syntax = arguments_parse(parser, syntax_wrap(parser, SYNTAX_CALL, syntax));
        else
            return syntax;
    }
}

static Syntax *builtin_parse(Parser *parser, SyntaxKind kind, Syntax *subject)
{
    Syntax *call = syntax_wrap(parser, kind, subject);
    call->value = parser_name(parser);
    call->builtin =
        builtin_named(parser->jinja, kind == SYNTAX_FILTER ? BUILTIN_FILTER : BUILTIN_TEST, call->value, false);
    return call;
}

Syntax *filter_parse(Parser *parser, Syntax *subject)
{
    Syntax *filter = builtin_parse(parser, SYNTAX_FILTER, subject);
    return parser_accept(parser, "(") ? arguments_parse(parser, filter) : filter;
}

/* One argument needs no brackets, as in `is divisibleby 3`. */
static Syntax *test_parse(Parser *parser, Syntax *subject)
{
    bool negated = parser_accept(parser, "not");
    Syntax *test = builtin_parse(parser, SYNTAX_TEST, subject);
    bool joins = parser_sees(parser, "else") || parser_sees(parser, "or") || parser_sees(parser, "and");
    if (parser_accept(parser, "("))
        arguments_parse(parser, test);
    else if (parser->token->kind == TOKEN_SYMBOL ? parser_sees(parser, "[") || parser_sees(parser, "{") : !joins)
        syntax_add(parser, test, postfix_parse(parser, primary_parse(parser)));
    return negated ? operator_create(parser, "not", test) : test;
}

static Syntax *signed_parse(Parser *parser)
{
    const char *sign = parser_accept(parser, "-") ? "-x" : parser_accept(parser, "+") ? "+x" : NULL;
    return sign ? operator_create(parser, sign, parser_nest(parser, signed_parse))
                : postfix_parse(parser, primary_parse(parser));
}

static Syntax *filtered_parse(Parser *parser)
{
    for (Syntax *syntax = signed_parse(parser);;) {
        if (parser_accept(parser, "|"))
            syntax = filter_parse(parser, syntax);
        else if (parser_accept(parser, "is"))
            syntax = test_parse(parser, syntax);
        else
            return syntax;
    }
}

/* The symbol that was read from a list that ends with NULL, or that NULL. */
static const char *symbol_accept(Parser *parser, const char *const *symbols)
{
    while (*symbols && !parser_accept(parser, *symbols))
        symbols++;
    return *symbols;
}

static Syntax *arithmetic_parse(Parser *parser, int level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == COUNT_OF(levels))
        return filtered_parse(parser);
    Syntax *left = arithmetic_parse(parser, level + 1);
    for (const char *symbol = NULL; (symbol = symbol_accept(parser, levels[level]));) {
        left = operator_create(parser, symbol, left);
        syntax_add(parser, left, arithmetic_parse(parser, level + 1));
    }
    return left;
}

static Syntax *comparison_parse(Parser *parser)
{
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not", NULL};
    Syntax *first = arithmetic_parse(parser, 0);
    Syntax *chain = NULL;
    for (const char *symbol = NULL; (symbol = symbol_accept(parser, symbols));) {
        if (strcmp(symbol, "not") == 0) {
            parser_expect(parser, "in");
            symbol = "not in";
        }
        Syntax *link = syntax_wrap(parser, SYNTAX_OPERATOR, arithmetic_parse(parser, 0));
        link->builtin = builtin_find(jinja_tests, string_of(symbol));
        chain = syntax_add(parser, chain ? chain : syntax_wrap(parser, SYNTAX_COMPARISON, first), link);
    }
    return chain ? chain : first;
}

static Syntax *negation_parse(Parser *parser)
{
    return parser_accept(parser, "not") ? operator_create(parser, "not", parser_nest(parser, negation_parse))
                                        : comparison_parse(parser);
}

static Syntax *logic_parse(Parser *parser, SyntaxKind kind, const char *word, Syntax *(*rule)(Parser *parser))
{
    Syntax *left = rule(parser);
    while (parser_accept(parser, word)) {
        left = syntax_wrap(parser, kind, left);
        syntax_add(parser, left, rule(parser));
    }
    return left;
}

static Syntax *conjunction_parse(Parser *parser)
{
    return logic_parse(parser, SYNTAX_AND, "and", negation_parse);
}

Syntax *disjunction_parse(Parser *parser)
{
    return logic_parse(parser, SYNTAX_OR, "or", conjunction_parse);
}

static Syntax *conditional_parse(Parser *parser)
{
    Syntax *value = disjunction_parse(parser);
    while (parser_accept(parser, "if")) {
        value = syntax_wrap(parser, SYNTAX_CONDITIONAL, value);
        syntax_add(parser, value, disjunction_parse(parser));
        syntax_add(parser, value, parser_accept(parser, "else") ? expression_parse(parser) : NULL);
    }
    return value;
}

Syntax *expression_parse(Parser *parser)
{
    return parser_nest(parser, conditional_parse);
}

Syntax *tuple_parse(Parser *parser, Syntax *(*rule)(Parser *parser))
{
    Syntax *first = rule(parser);
    if (!parser_sees(parser, ","))
        return first;
    Syntax *tuple = syntax_wrap(parser, SYNTAX_TUPLE, first);
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "}}") &&
           !parser_sees(parser, "%}"))
        syntax_add(parser, tuple, rule(parser));
    return tuple;
}
