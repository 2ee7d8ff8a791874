/* The grammar of tags. Each rule starts after the tag's name and stops before its last "%}". */
#include "data/jinja/parser.h"

static Syntax *statement_parse(Parser *parser);

static bool parser_sees_block_end(const Parser *parser)
{
    if (!parser_sees(parser, "{%"))
        return parser->token->kind == TOKEN_END;
    Value name = parser->token[1].value;
    return parser->token[1].kind == TOKEN_NAME && (string_is(name, "else") || string_is(name, "elif") ||
                                                   string_is(value_part(name, 0, min_i64(3, name.size)), "end"));
}

static Syntax *statements_parse(Parser *parser)
{
    Syntax *body = JINJA_NEW(parser->jinja, Syntax, 1);
    *body = (Syntax){SYNTAX_BODY, parser->token->line};
    while (!parser_sees_block_end(parser))
        syntax_add(parser, body, statement_parse(parser));
    return body;
}

/* From the end of one tag to the name of the next that belongs to the same block. */
static Syntax *body_parse(Parser *parser)
{
    parser_expect(parser, "%}");
    Syntax *body = parser_nest(parser, statements_parse);
    parser->jinja->line = body->line;
    if (!parser_accept(parser, "{%"))
        jinja_fail(parser->jinja, "this block never ends; add its end tag, such as 'endif' or 'endfor'");
    return body;
}

static Syntax *if_parse(Parser *parser)
{
    Syntax *choice = syntax_create(parser, SYNTAX_IF);
    do {
        syntax_add(parser, choice, tuple_parse(parser, disjunction_parse));
        syntax_add(parser, choice, body_parse(parser));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        syntax_add(parser, syntax_add(parser, choice, NULL), body_parse(parser));
    parser_expect(parser, "endif");
    return choice;
}

static Syntax *name_create(Parser *parser, SyntaxKind kind)
{
    Value name = parser_name(parser);
    Syntax *syntax = syntax_create(parser, kind);
    syntax->value = name;
    return syntax;
}

static Syntax *targets_parse(Parser *parser);

static Syntax *target_parse(Parser *parser)
{
    if (parser_accept(parser, "(")) {
        Syntax *inner = parser_nest(parser, targets_parse);
        parser_expect(parser, ")");
        return inner;
    }
    Syntax *name = name_create(parser, SYNTAX_NAME);
    return parser_accept(parser, ".") ? syntax_add(parser, name_create(parser, SYNTAX_MEMBER), name) : name;
}

static Syntax *targets_parse(Parser *parser)
{
    return tuple_parse(parser, target_parse);
}

static Syntax *for_parse(Parser *parser)
{
    Syntax *loop = syntax_wrap(parser, SYNTAX_FOR, targets_parse(parser));
    parser_expect(parser, "in");
    syntax_add(parser, loop, tuple_parse(parser, disjunction_parse));
    syntax_add(parser, loop, parser_accept(parser, "if") ? expression_parse(parser) : NULL);
    bool was_in_loop = parser->in_loop;
    parser->in_loop = true;
    syntax_add(parser, loop, body_parse(parser));
    parser->in_loop = was_in_loop;
    syntax_add(parser, loop, parser_accept(parser, "else") ? body_parse(parser) : NULL);
    parser_expect(parser, "endfor");
    return loop;
}

/* A block's text as a value, after the filters that its opening tag names. */
static Syntax *capture_parse(Parser *parser, bool filtered, const char *ending)
{
    Syntax *capture = syntax_create(parser, SYNTAX_CAPTURE);
    Syntax *value = capture;
    for (; filtered; filtered = parser_accept(parser, "|"))
        value = filter_parse(parser, value);
    syntax_add(parser, capture, body_parse(parser));
    parser_expect(parser, ending);
    return value;
}

static Syntax *set_parse(Parser *parser)
{
    Syntax *set = syntax_wrap(parser, SYNTAX_SET, targets_parse(parser));
    if (parser_accept(parser, "="))
        return syntax_add(parser, set, tuple_parse(parser, expression_parse));
    return syntax_add(parser, set, capture_parse(parser, parser_accept(parser, "|"), "endset"));
}

static Syntax *filter_block_parse(Parser *parser)
{
    return syntax_wrap(parser, SYNTAX_OUTPUT, capture_parse(parser, true, "endfilter"));
}

/* transformers marks the assistant's text with this block, which changes no output. */
static Syntax *generation_parse(Parser *parser)
{
    parser->jinja->has_generation = true;
    Syntax *block = capture_parse(parser, false, "endgeneration");
    block->kind = SYNTAX_GENERATION;
    return block;
}

static Syntax *macro_parse(Parser *parser)
{
    Syntax *macro = name_create(parser, SYNTAX_MACRO);
    parser_expect(parser, "(");
    while (parser_next_item(parser, macro->count == 0, ")")) {
        Syntax *parameter = name_create(parser, SYNTAX_NAMED);
        syntax_add(parser, parameter, parser_accept(parser, "=") ? expression_parse(parser) : NULL);
        syntax_add(parser, macro, parameter);
    }
    Parser inner = {parser->jinja, parser->token, parser->nesting, .in_loop = false};
    syntax_add(parser, macro, body_parse(&inner));
    parser->token = inner.token;
    parser_expect(parser, "endmacro");
    return macro;
}

static Syntax *jump_parse(Parser *parser)
{
    Value name = parser->token[-1].value;
    if (!parser->in_loop)
        jinja_fail(parser->jinja, "'%.*s' belongs inside a loop", STRING_SHOWN(name));
    return syntax_create(parser, string_is(name, "break") ? SYNTAX_BREAK : SYNTAX_CONTINUE);
}

static Syntax *tag_parse(Parser *parser)
{
    static const struct {
        const char *name;
        Syntax *(*parse)(Parser *parser);
    } tags[] = {
        {"if", if_parse},
        {"for", for_parse},
        {"set", set_parse},
        {"macro", macro_parse},
        {"break", jump_parse},
        {"continue", jump_parse},
        {"filter", filter_block_parse},
        {"generation", generation_parse},
    };
    parser->jinja->line = parser->token->line;
    for (int i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(parser, tags[i].name))
            return tags[i].parse(parser);
    parser_fail(parser, "one of the tags if, for, set, macro, break, continue, filter, generation or raw");
}

static Syntax *statement_parse(Parser *parser)
{
    const Token *first = parser->token++;
    if (first->kind == TOKEN_TEXT) {
        Syntax *text = syntax_create(parser, SYNTAX_LITERAL);
        text->value = first->value;
        return syntax_wrap(parser, SYNTAX_OUTPUT, text);
    }
    bool is_tag = string_is(first->value, "{%");
    Syntax *statement =
        is_tag ? tag_parse(parser) : syntax_wrap(parser, SYNTAX_OUTPUT, tuple_parse(parser, expression_parse));
    parser_expect(parser, is_tag ? "%}" : "}}");
    return statement;
}

/* As in Jinja2, an unknown filter or test under a condition is an error only once it is reached. */
static void builtins_check(Jinja *jinja, const Syntax *syntax)
{
    if (!syntax || syntax->kind == SYNTAX_IF || syntax->kind == SYNTAX_CONDITIONAL)
        return;
    jinja->line = syntax->line;
    if (syntax->kind == SYNTAX_FILTER || syntax->kind == SYNTAX_TEST)
        builtin_named(jinja, syntax->kind == SYNTAX_FILTER ? BUILTIN_FILTER : BUILTIN_TEST, syntax->value, true);
    jinja_enter(jinja);
    for (int i = 0; i < syntax->count; i++)
        builtins_check(jinja, syntax->children[i]);
    jinja_leave(jinja);
}

const Syntax *template_parse(Jinja *jinja, const char *source)
{
    Parser parser = {jinja, template_tokens(jinja, source)};
    Syntax *body = statements_parse(&parser);
    jinja->line = parser.token->line;
    if (parser_accept(&parser, "{%"))
        jinja_fail(jinja, "'%.*s' belongs to no open block; remove it", STRING_SHOWN(parser.token->value));
    builtins_check(jinja, body);
    return body;
}
