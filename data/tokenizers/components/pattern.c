/* Translates Oniguruma's regexes for PCRE2, and searches with them. */
#include "data/tokenizers/components/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

enum { PATTERN_MAX_BYTES = 16 * KIB };

/* PCRE2's own \s takes U+180E too, and its \w takes no marks. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
#define LATIN_NUMBERS "\\xb2\\xb3\\xb9\\xbc-\\xbe" /* words to Oniguruma, but only outside brackets */

/* Each row says what some syntax becomes outside and inside brackets. "" keeps it as it is, and NULL refuses it. The
 * first row that matches is used. */
static const struct {
    const char *syntax, *outside, *inside;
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

/* Translates an escape such as \n, \x{85} or \p{L}. Returns its size, or 0 to refuse it. */
static int64_t escape_translate(const char *at, Buffer *out)
{
    char letter = at[1];
    const char *closing_brace = letter && at[2] == '{' ? strchr(at, '}') : NULL;
    if (isalnum((unsigned char)letter) && !strchr(closing_brace ? "pPxdDfnrt" : "xdDfnrtAz", letter))
        return 0;
    Text escape = {(char *)at, letter ? 2 : 1};
    if (closing_brace && strchr("pPx", letter))
        escape.size = closing_brace + 1 - at;
    /* To Oniguruma, \p{Han} is the script alone, without the characters that it shares with others. */
    bool names_script = letter != 'x' && escape.size > (int64_t)strlen("\\p{Lu}");
    if (names_script) {
        int64_t opening = strlen("\\p{");
        buffer_append(out, text_slice(escape, 0, opening));
        buffer_append(out, text_of("sc:"));
        buffer_append(out, text_from(escape, opening));
    } else {
        buffer_append(out, escape);
    }
    return escape.size;
}

/* To Oniguruma, {1,3}+ repeats the count and {3}? makes it optional, while PCRE2 reads them as possessive and lazy. */
static bool count_is_quantified(const char *at)
{
    if (*at != '{')
        return false;
    const char *end = at + 1 + strspn(at + 1, "0123456789,");
    return end[0] == '}' && (end[1] == '+' || end[1] == '?');
}

/* Translates the syntax at `at`. Returns how many bytes that was, or 0 to refuse it. */
static int64_t syntax_translate(const char *at, bool inside, Buffer *out)
{
    for (int i = 0; i < COUNT_OF(translations); i++) {
        Text syntax = text_of(translations[i].syntax);
        if (strncmp(at, syntax.bytes, (size_t)syntax.size) != 0)
            continue;
        const char *translation = inside ? translations[i].inside : translations[i].outside;
        if (!translation)
            return 0;
        buffer_append(out, *translation ? text_of(translation) : syntax);
        return syntax.size;
    }
    if (*at == '\\')
        return escape_translate(at, out);
    if (!inside && count_is_quantified(at))
        return 0;
    BUFFER_PUSH(out, char, *at);
    return 1;
}

static void code_release(void *code)
{
    pcre2_code_free(code);
}

Pattern pattern_compile(TokenizerReader *reader, Text regex)
{
    Buffer translated = {0};
    bool inside = false;
    if (!regex.size || regex.size > PATTERN_MAX_BYTES)
        reader_fail(reader, "a pattern must have 1 to %d bytes", PATTERN_MAX_BYTES);
    for (int64_t at = 0, size = 0; at < regex.size && !reader->failed; at += size) {
        const char *syntax = regex.bytes + at;
        size = syntax_translate(syntax, inside, &translated);
        if (!size)
            reader_fail(reader, "the syntax at '%.12s' is not supported, in the pattern %s", syntax, regex.bytes);
        inside = *syntax == '[' || (inside && *syntax != ']');
    }
    int error_code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)translated.bytes, (size_t)translated.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, &error_code, &offset, NULL);
    free(translated.bytes);
    if (!code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(error_code, message, sizeof message);
        reader_fail(reader, "%s, in the pattern %s", (const char *)message, regex.bytes);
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

/* PCRE2 allocates through these, so that a memory meter sees what a match takes. */
static void *memory_alloc(size_t size, void *unused)
{
    return malloc(size);
}

static void memory_free(void *block, void *unused)
{
    free(block);
}

PatternMatcher matcher_create(void)
{
    pcre2_general_context *memory = pcre2_general_context_create(memory_alloc, memory_free, NULL);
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
    /* A reasonable regex backtracks over a long run a few times, so the limit grows with the text. */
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
