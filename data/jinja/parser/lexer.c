/* Splits a template into text and the tokens of its tags. */
#include "data/jinja/parser/lexer.h"

#include <ctype.h>

#include "core/number.h"
#include "core/text.h"
#include "data/jinja/parser/literal.h"
#include "data/jinja/values/strings.h"
#include "data/jinja/values/unicode.h"

typedef struct {
    Jinja *jinja;
    Value source; /* NUL-terminated */
    const char *at;
    JinjaToken *tokens;
    int count;
} JinjaLexer;

static Value lexer_rest(const JinjaLexer *lexer, const char *from)
{
    return value_view(lexer->source, from - lexer->source.bytes, lexer->source.size);
}

static void lexer_advance_to(JinjaLexer *lexer, const char *to)
{
    for (; lexer->at < to; lexer->at++)
        lexer->jinja->line += *lexer->at == '\n';
}

static void token_add(JinjaLexer *lexer, JinjaTokenKind kind, Value value)
{
    value.is_persistent = true;
    if (kind != TOKEN_TEXT || value.size)
        POOL_APPEND(lexer->jinja->pool, lexer->tokens, lexer->count, ((JinjaToken){kind, lexer->jinja->line, value}));
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static const char *spaces_end(const JinjaLexer *lexer, const char *at)
{
    return string_strip(lexer->jinja, lexer_rest(lexer, at), value_none(), SIDE_LEFT).bytes;
}

/* Returns the end of an opening "{{", "{%" or "{#", with any sign that controls white space. */
static const char *opening_end(const char *tag)
{
    bool has_sign = tag[2] == '-' || tag[2] == '+';
    return has_sign ? tag + 3 : tag + 2;
}

/* Returns the end of the closing delimiter at `at` and of the white space that it strips, or NULL if there is none. */
static const char *closing_end(const JinjaLexer *lexer, const char *at, const char *closing)
{
    bool is_block = closing[0] != '}';
    if (*at == '-' && starts_with(at + 1, closing))
        return spaces_end(lexer, at + 3);
    if (*at == '+' && is_block && starts_with(at + 1, closing))
        return at + 3;
    if (!starts_with(at, closing))
        return NULL;
    bool trims_newline = is_block && at[2] == '\n';
    return trims_newline ? at + 3 : at + 2;
}

/* Returns the end of a tag that holds only this word, or NULL for any other tag. */
static const char *bare_tag_end(const JinjaLexer *lexer, const char *tag, const char *word)
{
    const char *at = tag[1] == '%' ? spaces_end(lexer, opening_end(tag)) : "";
    return starts_with(at, word) ? closing_end(lexer, spaces_end(lexer, at + strlen(word)), "%}") : NULL;
}

/* Adds the text before a tag. A '-' in the tag strips all its trailing white space. Otherwise the indentation before a
 * block is stripped, unless the tag has a '+'. */
static void text_lex(JinjaLexer *lexer, const char *tag)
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
    lexer_advance_to(lexer, tag);
}

static void comment_lex(JinjaLexer *lexer)
{
    for (const char *at = opening_end(lexer->at); *at; at++) {
        const char *end = closing_end(lexer, at, "#}");
        if (end) {
            lexer_advance_to(lexer, end);
            return;
        }
    }
    jinja_fail(lexer->jinja, "this comment never ends; close it with '#}'");
}

/* `start` is the end of the {% raw %} tag. */
static void raw_lex(JinjaLexer *lexer, const char *start)
{
    for (const char *tag = start; *tag; tag++) {
        const char *end = *tag == '{' ? bare_tag_end(lexer, tag, "endraw") : NULL;
        if (!end)
            continue;
        /* trim_blocks does not apply after {% raw %}, so a line feed that it took is given back. */
        bool trimmed_newline = starts_with(start - 3, "%}\n") && start[-4] != '-';
        lexer_advance_to(lexer, trimmed_newline ? start - 1 : start);
        text_lex(lexer, tag);
        lexer_advance_to(lexer, end);
        return;
    }
    jinja_fail(lexer->jinja, "this 'raw' block never ends; close it with 'endraw'");
}

static const char *name_end(const JinjaLexer *lexer, const char *at)
{
    Value rest = lexer_rest(lexer, at);
    int64_t size = 0;
    while (rest.bytes[size] == '_' || character_is(string_character(rest, size), CLASS_LETTER | CLASS_DIGIT))
        size = string_next(rest, size);
    return at + size;
}

static const char *symbol_end(const JinjaLexer *lexer, const char *at)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", ">=", "<="};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (starts_with(at, pairs[i]))
            return at + 2;
    if (!strchr("+-/*%~[](){}<>=.:|,", *at))
        jinja_fail(lexer->jinja, "unexpected character '%.*s'", (int)string_next(lexer_rest(lexer, at), 0), at);
    return at + 1;
}

static void token_lex(JinjaLexer *lexer)
{
    const char *at = lexer->at;
    const char *end = at;
    if (*at == '"' || *at == '\'') {
        token_add(lexer, TOKEN_LITERAL, string_literal_read(lexer->jinja, &end));
    } else if (isdigit((unsigned char)*at)) {
        token_add(lexer, TOKEN_LITERAL, number_literal_read(lexer->jinja, &end, at[-1] != '.'));
    } else {
        end = name_end(lexer, at);
        JinjaTokenKind kind = end > at ? TOKEN_NAME : TOKEN_SYMBOL;
        if (kind == TOKEN_SYMBOL)
            end = symbol_end(lexer, at);
        token_add(lexer, kind, string_view(at, end - at));
    }
    lexer_advance_to(lexer, end);
}

/* Inside braces, "}}" closes two dicts and not the tag. */
static void tag_lex(JinjaLexer *lexer, const char *closing)
{
    int line = lexer->jinja->line;
    token_add(lexer, TOKEN_SYMBOL, string_view(lexer->at, 2));
    lexer_advance_to(lexer, spaces_end(lexer, opening_end(lexer->at)));
    int open_braces = 0;
    const char *end = closing_end(lexer, lexer->at, closing);
    while (!end) {
        if (!*lexer->at) {
            lexer->jinja->line = line;
            jinja_fail(lexer->jinja, "this tag never ends; close it with '%s'", closing);
        }
        if (*lexer->at == '{')
            open_braces++;
        else if (*lexer->at == '}')
            open_braces--;
        token_lex(lexer);
        lexer_advance_to(lexer, spaces_end(lexer, lexer->at));
        end = open_braces > 0 ? NULL : closing_end(lexer, lexer->at, closing);
    }
    token_add(lexer, TOKEN_SYMBOL, string_of(closing));
    lexer_advance_to(lexer, end);
}

/* Returns a copy with line feeds as its line ends, and without a trailing one, as in Jinja2. */
static Value source_prepare(Jinja *jinja, const char *source)
{
    Value text = string_view(source, (int64_t)strnlen(source, JINJA_MAX_SOURCE + 1));
    if (text.size > JINJA_MAX_SOURCE)
        jinja_fail(jinja, "a template can have at most %s; is this the right file?",
                   number_format_size(JINJA_MAX_SOURCE).text);
    int64_t line = 1;
    bool is_utf8 = text_check_utf8((Text){(char *)source, text.size}, &line, jinja->error);
    jinja->line = (int)line;
    if (!is_utf8)
        jinja_fail(jinja, "this is not UTF-8 text; save the template as UTF-8");
    text = string_replace(jinja, text, string_of("\r\n"), string_of("\n"), -1);
    if (text.size && strchr("\r\n", text.bytes[text.size - 1]))
        text.size--;
    return string_replace(jinja, text, string_of("\r"), string_of("\n"), -1);
}

const JinjaToken *template_tokenize(Jinja *jinja, const char *source)
{
    JinjaLexer lexer = {jinja, source_prepare(jinja, source)};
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
