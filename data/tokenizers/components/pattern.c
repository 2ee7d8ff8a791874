#include "data/tokenizers/components/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

enum { PATTERN_MAX_BYTES = 16 * KIB };

/* PCRE2's own \s takes U+180E too, and its \w takes no marks. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
#define LATIN_NUMBERS "\\xb2\\xb3\\xb9\\xbc-\\xbe" /* words to Oniguruma, but only outside brackets */

/* The first row that fits is taken. "" keeps the syntax as it is, and NULL refuses it. */
static const struct {
    const char *syntax, *outside, *inside; /* brackets */
} translations[] = {
    {"\\s", "[" SPACE "]", SPACE},
    {"\\S", "[^" SPACE "]", "\\P{White_Space}"},
    {"\\w", "[" WORD LATIN_NUMBERS "]", WORD},
    {"\\W", "[^" WORD LATIN_NUMBERS "]", NULL},
    {"[^]", "", NULL},
    {"[]", "", NULL},
    {"[", "", NULL},
    {"&&", "", NULL},
    {"{,", NULL, ""},
    /* A repeated group could take exponential time, or stack in proportion to the text. */
    {")*", NULL, ""},
    {")+", NULL, ""},
    {"){", NULL, ""},
    {"(?:", "", ""},
    {"(?i:", "", ""},
    {"(?=", "", ""},
    {"(?!", "", ""},
    {"(?<=", "", ""},
    {"(?<!", "", ""},
    {"(?>", "", ""},
    {"(?", NULL, ""},
    {"(*", NULL, ""},
};

/* Returns how much of `at` it translated; 0 to refuse. */
static int64_t syntax_translate(const char *at, bool inside, Buffer *out)
{
    for (int i = 0; i < COUNT_OF(translations); i++) {
        Text syntax = text_of(translations[i].syntax);
        const char *meaning = inside ? translations[i].inside : translations[i].outside;
        if (strncmp(at, syntax.bytes, (size_t)syntax.size) != 0)
            continue;
        if (meaning)
            buffer_append(out, *meaning ? text_of(meaning) : syntax);
        return meaning ? syntax.size : 0;
    }
    Text same = {(char *)at, *at == '\\' && at[1] ? 2 : 1};
    const char *brace = at[same.size - 1] && at[same.size] == '{' ? strchr(at, '}') : NULL;
    if (*at == '\\' && isalnum((unsigned char)at[1]) && !strchr(brace ? "pPxdDfnrt" : "xdDfnrtAz", at[1]))
        return 0;
    /* To Oniguruma, {1,3}+ repeats the count, and {3}? makes it optional. */
    if (*at == '{' && !inside && at[1 + strspn(at + 1, "0123456789,")] == '}' && strchr(at, '}')[1] &&
        strchr("+?", strchr(at, '}')[1]))
        return 0;
    if (*at == '\\' && brace && strchr("pPx", at[1]))
        same.size = brace + 1 - at;
    /* \p{Han} is the script alone, without the characters that it shares with others. */
    bool script = same.size > (int64_t)strlen("\\p{Lu}") && at[1] != 'x';
    buffer_append(out, script ? text_slice(same, 0, 3) : same);
    if (script) {
        buffer_append(out, text_of("sc:"));
        buffer_append(out, text_slice(same, 3, same.size));
    }
    return same.size;
}

static void code_release(void *code)
{
    pcre2_code_free(code);
}

Pattern pattern_compile(TokenizerReader *reader, Text expression)
{
    Buffer translated = {0};
    bool inside = false;
    if (!expression.size || expression.size > PATTERN_MAX_BYTES)
        reader_fail(reader, "a pattern must have 1 to %d bytes", PATTERN_MAX_BYTES);
    for (int64_t at = 0, size = 0; at < expression.size && !reader->failed; at += size) {
        const char *syntax = expression.bytes + at;
        size = syntax_translate(syntax, inside, &translated);
        if (!size)
            reader_fail(reader, "the syntax at '%.12s' is not supported, in the pattern %s", syntax, expression.bytes);
        inside = *syntax == '[' || (inside && *syntax != ']');
    }
    int problem = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)translated.bytes, (size_t)translated.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, &problem, &offset, NULL);
    free(translated.bytes);
    if (!code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(problem, message, sizeof message);
        reader_fail(reader, "%s, in the pattern %s", (const char *)message, expression.bytes);
        return (Pattern){0};
    }
    /* Where the system forbids a JIT, PCRE2 interprets. */
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    pool_defer(reader->pool, code_release, code);
    return (Pattern){.code = code};
}

Pattern pattern_literal(TokenizerReader *reader, Text text)
{
    if (!text.size)
        reader_fail(reader, "a pattern must not be empty");
    return (Pattern){text_copy(reader->pool, text)};
}

Pattern pattern_read(TokenizerReader *reader, const json_t *component)
{
    const json_t *pattern = json_member(component, "pattern");
    if (!json_member(pattern, "Regex") && !json_member(pattern, "String"))
        reader_fail(reader, "pattern must hold a String or a Regex");
    return json_member(pattern, "Regex") ? pattern_compile(reader, reader_text(reader, pattern, "Regex", NULL))
                                         : pattern_literal(reader, reader_text(reader, pattern, "String", NULL));
}

/* Through these a meter sees what a match takes. */
static void *memory_take(size_t size, void *unused)
{
    return malloc(size);
}

static void memory_release(void *block, void *unused)
{
    free(block);
}

PatternMatcher matcher_create(void)
{
    pcre2_general_context *memory = pcre2_general_context_create(memory_take, memory_release, NULL);
    PatternMatcher matcher = {pcre2_match_data_create(1, memory), pcre2_match_context_create(memory)};
    ASSERT(memory && matcher.data && matcher.context);
    pcre2_general_context_free(memory);
    return matcher;
}

void matcher_free(PatternMatcher *matcher)
{
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

static bool search_from(PatternSearch *search, int64_t from)
{
    Text text = search->text;
    const Pattern *pattern = search->pattern;
    if (!pattern->code) {
        Text literal = pattern->literal;
        const char *found = memmem(text.bytes + from, (size_t)(text.size - from), literal.bytes, (size_t)literal.size);
        search->first = found ? found - text.bytes : text.size;
        search->end = search->first + literal.size;
        return found;
    }
    /* A sound pattern goes back over a long run a few times, so the limit grows with the text. */
    PatternMatcher *matcher = search->matcher;
    if (matcher->hit_limit)
        return false;
    pcre2_set_match_limit(matcher->context, (uint32_t)min_i64(UINT32_MAX, MIB + 64 * (text.size - from)));
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text.bytes, (size_t)text.size, (size_t)from, PCRE2_NO_UTF_CHECK,
                             matcher->data, matcher->context);
    matcher->hit_limit = result < 0 && result != PCRE2_ERROR_NOMATCH;
    if (result < 0)
        return false;
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    search->first = (int64_t)bounds[0];
    search->end = (int64_t)bounds[1];
    return true;
}

bool pattern_search_next(PatternSearch *search)
{
    int64_t from = search->end;
    bool started = search->started;
    search->started = true;
    if (!search_from(search, from))
        return false;
    if (search->end > from || !started)
        return true;
    /* An empty match does not count where the last one ended. */
    if (from == search->text.size)
        return false;
    utf8_next(search->text, &from);
    return search_from(search, from);
}
