#include "data/jinja/parser/lexer.h"

#include <ctype.h>

#include "core/number.h"
#include "core/text.h"
#include "data/jinja/parser/literal.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

typedef struct {
    Jinja *jinja;
    Value source; /* terminated */
    const char *at;
    JinjaToken *tokens;
    int count;
} Lexer;

static Value lexer_rest(const Lexer *lexer, const char *from)
{
    return value_view(lexer->source, from - lexer->source.bytes, lexer->source.size);
}

static void lexer_move(Lexer *lexer, const char *to)
{
    for (; lexer->at < to; lexer->at++)
        lexer->jinja->line += *lexer->at == '\n';
}

static void token_add(Lexer *lexer, JinjaTokenKind kind, Value value)
{
    value.is_persistent = true;
    if (kind != TOKEN_TEXT || value.size)
        POOL_APPEND(lexer->jinja->pool, lexer->tokens, lexer->count, ((JinjaToken){kind, lexer->jinja->line, value}));
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static const char *spaces_end(const Lexer *lexer, const char *at)
{
    return string_strip(lexer->jinja, lexer_rest(lexer, at), value_none(), SIDE_LEFT).bytes;
}

/* After "{{", "{%" or "{#" and its sign. */
static const char *opening_end(const char *tag)
{
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* After a closing delimiter and the white space that it takes along; NULL if there is none here. */
static const char *closing_end(const Lexer *lexer, const char *at, const char *closing)
{
    bool block = closing[0] != '}';
    if (*at == '-' && starts_with(at + 1, closing))
        return spaces_end(lexer, at + 3);
    if (*at == '+' && block && starts_with(at + 1, closing))
        return at + 3;
    return starts_with(at, closing) ? at + 2 + (block && at[2] == '\n') : NULL;
}

/* After a tag that holds only this word; NULL for any other. */
static const char *bare_tag_end(const Lexer *lexer, const char *tag, const char *word)
{
    const char *at = tag[1] == '%' ? spaces_end(lexer, opening_end(tag)) : "";
    return starts_with(at, word) ? closing_end(lexer, spaces_end(lexer, at + strlen(word)), "%}") : NULL;
}

/* The text before a tag loses all its last white space to a '-', and a block's indentation unless there is a '+'. */
static void text_lex(Lexer *lexer, const char *tag)
{
    Value text = string_view(lexer->at, tag - lexer->at);
    Value stripped = string_strip(lexer->jinja, text, value_none(), SIDE_RIGHT);
    const char *line = tag;
    while (line > text.bytes + stripped.size && line[-1] != '\n')
        line--;
    if (tag[2] == '-')
        text = stripped;
    else if (tag[1] != '{' && tag[2] != '+' && (line == lexer->source.bytes || line[-1] == '\n'))
        text.size = line - text.bytes;
    token_add(lexer, TOKEN_TEXT, text);
    lexer_move(lexer, tag);
}

static void comment_lex(Lexer *lexer)
{
    const char *end = NULL;
    for (const char *at = opening_end(lexer->at); !(end = closing_end(lexer, at, "#}")); at++)
        if (!*at)
            jinja_fail(lexer->jinja, "this comment never ends; close it with '#}'");
    lexer_move(lexer, end);
}

static void raw_lex(Lexer *lexer, const char *start)
{
    const char *end = NULL;
    const char *tag = start;
    for (; *tag != '{' || !(end = bare_tag_end(lexer, tag, "endraw")); tag++)
        if (!*tag)
            jinja_fail(lexer->jinja, "this 'raw' block never ends; close it with 'endraw'");
    lexer_move(lexer, starts_with(start - 3, "%}\n") && start[-4] != '-' ? start - 1 : start); /* no trim_blocks here */
    text_lex(lexer, tag);
    lexer_move(lexer, end);
}

static const char *name_end(const Lexer *lexer, const char *at)
{
    Value rest = lexer_rest(lexer, at);
    int64_t size = 0;
    while (rest.bytes[size] == '_' || character_is(string_character(rest, size), CLASS_LETTER | CLASS_DIGIT))
        size = string_next(rest, size);
    return at + size;
}

static const char *symbol_end(const Lexer *lexer, const char *at)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", ">=", "<="};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (starts_with(at, pairs[i]))
            return at + 2;
    if (!strchr("+-/*%~[](){}<>=.:|,", *at))
        jinja_fail(lexer->jinja, "unexpected character '%.*s'", (int)string_next(lexer_rest(lexer, at), 0), at);
    return at + 1;
}

static void token_lex(Lexer *lexer)
{
    const char *at = lexer->at;
    const char *end = at;
    if (*at == '"' || *at == '\'') {
        token_add(lexer, TOKEN_LITERAL, string_literal_read(lexer->jinja, &end));
    } else if (isdigit((unsigned char)*at)) {
        token_add(lexer, TOKEN_LITERAL, number_literal_read(lexer->jinja, &end, at[-1] != '.'));
    } else {
        JinjaTokenKind kind = (end = name_end(lexer, at)) > at ? TOKEN_NAME : TOKEN_SYMBOL;
        end = kind == TOKEN_NAME ? end : symbol_end(lexer, at);
        token_add(lexer, kind, string_view(at, end - at));
    }
    lexer_move(lexer, end);
}

/* Inside braces, "}}" closes two dicts and not the tag. */
static void tag_lex(Lexer *lexer, const char *closing)
{
    int line = lexer->jinja->line;
    token_add(lexer, TOKEN_SYMBOL, string_view(lexer->at, 2));
    lexer_move(lexer, spaces_end(lexer, opening_end(lexer->at)));
    const char *end = NULL;
    for (int braces = 0; braces > 0 || !(end = closing_end(lexer, lexer->at, closing));) {
        if (!*lexer->at) {
            lexer->jinja->line = line;
            jinja_fail(lexer->jinja, "this tag never ends; close it with '%s'", closing);
        }
        braces += (*lexer->at == '{') - (*lexer->at == '}');
        token_lex(lexer);
        lexer_move(lexer, spaces_end(lexer, lexer->at));
    }
    token_add(lexer, TOKEN_SYMBOL, string_of(closing));
    lexer_move(lexer, end);
}

/* A copy whose lines end in line feeds, and whose last line does not. */
static Value source_prepare(Jinja *jinja, const char *source)
{
    Value text = string_view(source, (int64_t)strnlen(source, JINJA_MAX_SOURCE + 1));
    if (text.size > JINJA_MAX_SOURCE)
        jinja_fail(jinja, "a template can have at most %s; is this the right file?",
                   number_format_size(JINJA_MAX_SOURCE).text);
    const char *repaired = text_repair_utf8(jinja->pool, (Text){(char *)source, text.size}).bytes;
    jinja->line = 1;
    for (int64_t at = 0; at <= text.size; jinja->line += source[at++] == '\n')
        if (source[at] != repaired[at])
            jinja_fail(jinja, "this is not UTF-8 text; save the template as UTF-8");
    jinja->line = 1;
    text = string_replace(jinja, text, string_of("\r\n"), string_of("\n"), -1);
    text.size -= text.size && strchr("\r\n", text.bytes[text.size - 1]);
    return string_replace(jinja, text, string_of("\r"), string_of("\n"), -1);
}

const JinjaToken *template_tokenize(Jinja *jinja, const char *source)
{
    Lexer lexer = {jinja, source_prepare(jinja, source)};
    lexer.at = lexer.source.bytes;
    for (const char *tag = lexer.at; *tag;) {
        if (tag[0] != '{' || !tag[1] || !strchr("{%#", tag[1])) {
            tag++;
            continue;
        }
        text_lex(&lexer, tag);
        const char *raw = bare_tag_end(&lexer, tag, "raw");
        if (raw)
            raw_lex(&lexer, raw);
        else if (tag[1] == '#')
            comment_lex(&lexer);
        else
            tag_lex(&lexer, tag[1] == '{' ? "}}" : "%}");
        tag = lexer.at;
    }
    token_add(&lexer, TOKEN_TEXT, lexer_rest(&lexer, lexer.at));
    token_add(&lexer, TOKEN_END, string_of(""));
    return lexer.tokens;
}
