/* The grammar of tags. Each rule starts after the tag's name and stops before its last "%}". */
#include "data/jinja/parser/parser.h"

static AstNode *statement_parse(JinjaParser *parser);

static bool parser_at_block_end(const JinjaParser *parser)
{
    if (!parser_peek_is(parser, "{%"))
        return parser->token->kind == TOKEN_END;
    Value name = parser->token[1].value;
    return parser->token[1].kind == TOKEN_NAME && (string_is(name, "else") || string_is(name, "elif") ||
                                                   string_is(value_view(name, 0, min_i64(3, name.size)), "end"));
}

static AstNode *statements_parse(JinjaParser *parser)
{
    AstNode *body = JINJA_NEW(parser->jinja, AstNode, 1);
    *body = (AstNode){AST_BODY, parser->token->line};
    while (!parser_at_block_end(parser))
        ast_add_child(parser, body, statement_parse(parser));
    return body;
}

/* Parses from the end of one tag up to the name of the next tag of the same block. */
static AstNode *body_parse(JinjaParser *parser)
{
    parser_expect(parser, "%}");
    AstNode *body = parser_nest(parser, statements_parse);
    parser->jinja->line = body->line;
    if (!parser_accept(parser, "{%"))
        jinja_fail(parser->jinja, "this block never ends; add its end tag, such as 'endif' or 'endfor'");
    return body;
}

static AstNode *if_parse(JinjaParser *parser)
{
    AstNode *choice = ast_create(parser, AST_IF);
    do {
        ast_add_child(parser, choice, tuple_parse(parser, disjunction_parse));
        ast_add_child(parser, choice, body_parse(parser));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        ast_add_child(parser, ast_add_child(parser, choice, NULL), body_parse(parser));
    parser_expect(parser, "endif");
    return choice;
}

static AstNode *name_create(JinjaParser *parser, AstKind kind)
{
    Value name = parser_name(parser);
    AstNode *node = ast_create(parser, kind);
    node->value = name;
    return node;
}

static AstNode *targets_parse(JinjaParser *parser);

static AstNode *target_parse(JinjaParser *parser)
{
    if (parser_accept(parser, "(")) {
        AstNode *inner = parser_nest(parser, targets_parse);
        parser_expect(parser, ")");
        return inner;
    }
    AstNode *name = name_create(parser, AST_NAME);
    return parser_accept(parser, ".") ? ast_add_child(parser, name_create(parser, AST_MEMBER), name) : name;
}

static AstNode *targets_parse(JinjaParser *parser)
{
    return tuple_parse(parser, target_parse);
}

static AstNode *for_parse(JinjaParser *parser)
{
    AstNode *loop = ast_wrap(parser, AST_FOR, targets_parse(parser));
    parser_expect(parser, "in");
    ast_add_child(parser, loop, tuple_parse(parser, disjunction_parse));
    ast_add_child(parser, loop, parser_accept(parser, "if") ? expression_parse(parser) : NULL);
    bool was_in_loop = parser->in_loop;
    parser->in_loop = true;
    ast_add_child(parser, loop, body_parse(parser));
    parser->in_loop = was_in_loop;
    ast_add_child(parser, loop, parser_accept(parser, "else") ? body_parse(parser) : NULL);
    parser_expect(parser, "endfor");
    return loop;
}

/* Parses a block whose output becomes a value, through any filters that its opening tag names. */
static AstNode *capture_parse(JinjaParser *parser, bool filtered, const char *end_tag)
{
    AstNode *capture = ast_create(parser, AST_CAPTURE);
    AstNode *value = capture;
    while (filtered) {
        value = filter_parse(parser, value);
        filtered = parser_accept(parser, "|");
    }
    ast_add_child(parser, capture, body_parse(parser));
    parser_expect(parser, end_tag);
    return value;
}

static AstNode *set_parse(JinjaParser *parser)
{
    AstNode *set = ast_wrap(parser, AST_SET, targets_parse(parser));
    if (parser_accept(parser, "="))
        return ast_add_child(parser, set, tuple_parse(parser, expression_parse));
    return ast_add_child(parser, set, capture_parse(parser, parser_accept(parser, "|"), "endset"));
}

static AstNode *filter_block_parse(JinjaParser *parser)
{
    return ast_wrap(parser, AST_OUTPUT, capture_parse(parser, true, "endfilter"));
}

/* transformers marks the assistant's text with this block, which changes no output. */
static AstNode *generation_parse(JinjaParser *parser)
{
    parser->jinja->has_generation = true;
    AstNode *block = capture_parse(parser, false, "endgeneration");
    block->kind = AST_GENERATION;
    return block;
}

static AstNode *macro_parse(JinjaParser *parser)
{
    AstNode *macro = name_create(parser, AST_MACRO);
    parser_expect(parser, "(");
    while (parser_next_item(parser, macro->count == 0, ")")) {
        AstNode *parameter = name_create(parser, AST_KEYWORD);
        ast_add_child(parser, parameter, parser_accept(parser, "=") ? expression_parse(parser) : NULL);
        ast_add_child(parser, macro, parameter);
    }
    JinjaParser inner = {.jinja = parser->jinja, .token = parser->token, .nesting = parser->nesting, .in_loop = false};
    ast_add_child(parser, macro, body_parse(&inner));
    parser->token = inner.token;
    parser_expect(parser, "endmacro");
    return macro;
}

static AstNode *loop_control_parse(JinjaParser *parser)
{
    Value name = parser->token[-1].value;
    if (!parser->in_loop)
        jinja_fail(parser->jinja, "'%.*s' belongs inside a loop", STRING_PRINTF_ARGS(name));
    return ast_create(parser, string_is(name, "break") ? AST_BREAK : AST_CONTINUE);
}

static AstNode *tag_parse(JinjaParser *parser)
{
    static const struct {
        const char *name;
        AstNode *(*parse)(JinjaParser *parser);
    } tags[] = {
        {"if", if_parse},
        {"for", for_parse},
        {"set", set_parse},
        {"macro", macro_parse},
        {"break", loop_control_parse},
        {"continue", loop_control_parse},
        {"filter", filter_block_parse},
        {"generation", generation_parse},
    };
    parser->jinja->line = parser->token->line;
    for (int i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(parser, tags[i].name))
            return tags[i].parse(parser);
    parser_fail(parser, "one of the tags if, for, set, macro, break, continue, filter, generation or raw");
}

static AstNode *statement_parse(JinjaParser *parser)
{
    const JinjaToken *first = parser->token++;
    if (first->kind == TOKEN_TEXT) {
        AstNode *text = ast_create(parser, AST_LITERAL);
        text->value = first->value;
        return ast_wrap(parser, AST_OUTPUT, text);
    }
    bool is_tag = string_is(first->value, "{%");
    AstNode *statement =
        is_tag ? tag_parse(parser) : ast_wrap(parser, AST_OUTPUT, tuple_parse(parser, expression_parse));
    parser_expect(parser, is_tag ? "%}" : "}}");
    return statement;
}

/* As in Jinja2, an unknown filter or test under a condition is an error only once it is reached. */
static void builtins_check(Jinja *jinja, const AstNode *node)
{
    if (!node || node->kind == AST_IF || node->kind == AST_CONDITIONAL)
        return;
    jinja->line = node->line;
    if (node->kind == AST_FILTER || node->kind == AST_TEST)
        builtin_lookup(jinja, node->kind == AST_FILTER ? BUILTIN_FILTER : BUILTIN_TEST, node->value, true);
    jinja_enter(jinja);
    for (int i = 0; i < node->count; i++)
        builtins_check(jinja, node->children[i]);
    jinja_leave(jinja);
}

const AstNode *template_parse(Jinja *jinja, const char *source)
{
    JinjaParser parser = {jinja, template_tokenize(jinja, source)};
    AstNode *body = statements_parse(&parser);
    jinja->line = parser.token->line;
    if (parser_accept(&parser, "{%"))
        jinja_fail(jinja, "'%.*s' belongs to no open block; remove it", STRING_PRINTF_ARGS(parser.token->value));
    builtins_check(jinja, body);
    return body;
}
