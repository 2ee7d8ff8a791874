/* Python's character classes and case conversions, through utf8proc. */
#include "data/jinja/values/unicode.h"

#include <utf8proc.h>

#include "core/text.h"
#include "data/jinja/runtime/provenance.h"

enum { SHARP_S = 0xdf, DOTTED_I = 0x130, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, REPLACEMENT = 0xfffd };

int32_t string_character(Value string, int64_t at)
{
    int32_t character = 0;
    bool valid = utf8proc_iterate((const uint8_t *)string.bytes + at, string.size - at, &character) > 0;
    return valid ? character : REPLACEMENT;
}

int64_t string_next(Value string, int64_t at)
{
    at++;
    while (at < string.size && utf8_is_continuation(string.bytes[at]))
        at++;
    return at;
}

int64_t string_previous(Value string, int64_t at)
{
    at--;
    while (at > 0 && utf8_is_continuation(string.bytes[at]))
        at--;
    return at;
}

int64_t string_length(Jinja *jinja, Value string)
{
    jinja_count_steps(jinja, string.size / BYTES_PER_STEP);
    int64_t length = 0;
    for (int64_t at = 0; at < string.size; at++)
        if (!utf8_is_continuation(string.bytes[at]))
            length++;
    return length;
}

void output_character(Jinja *jinja, int32_t character)
{
    uint8_t bytes[4];
    output_bytes(jinja, (const char *)bytes, utf8proc_encode_char(character, bytes));
}

void output_escape(Jinja *jinja, int32_t character)
{
    if (character < 0x100)
        output_format(jinja, "\\x%02x", character);
    else if (character < 0x10000)
        output_format(jinja, "\\u%04x", character);
    else
        output_format(jinja, "\\U%08x", character);
}

bool character_is(int32_t character, int classes)
{
    static const int by_category[] = {
        [UTF8PROC_CATEGORY_LU] = CLASS_LETTER | CLASS_UPPER,
        [UTF8PROC_CATEGORY_LL] = CLASS_LETTER | CLASS_LOWER,
        [UTF8PROC_CATEGORY_LT] = CLASS_LETTER | CLASS_TITLE,
        [UTF8PROC_CATEGORY_LM] = CLASS_LETTER | CLASS_CASELESS_MARK,
        [UTF8PROC_CATEGORY_LO] = CLASS_LETTER,
        [UTF8PROC_CATEGORY_MN] = CLASS_CASELESS_MARK,
        [UTF8PROC_CATEGORY_ME] = CLASS_CASELESS_MARK,
        [UTF8PROC_CATEGORY_SK] = CLASS_CASELESS_MARK,
        [UTF8PROC_CATEGORY_ND] = CLASS_NUMERAL | CLASS_DIGIT,
        [UTF8PROC_CATEGORY_NL] = CLASS_NUMERAL,
        [UTF8PROC_CATEGORY_NO] = CLASS_NUMERAL,
        [UTF8PROC_CATEGORY_ZS] = CLASS_UNPRINTABLE | CLASS_SPACE,
        [UTF8PROC_CATEGORY_ZL] = CLASS_UNPRINTABLE | CLASS_SPACE,
        [UTF8PROC_CATEGORY_ZP] = CLASS_UNPRINTABLE | CLASS_SPACE,
        [UTF8PROC_CATEGORY_CF] = CLASS_UNPRINTABLE | CLASS_CASELESS_MARK,
        [UTF8PROC_CATEGORY_CC] = CLASS_UNPRINTABLE,
        [UTF8PROC_CATEGORY_CN] = CLASS_UNPRINTABLE,
        [UTF8PROC_CATEGORY_CS] = CLASS_UNPRINTABLE,
        [UTF8PROC_CATEGORY_CO] = CLASS_UNPRINTABLE,
    };
    int found = by_category[utf8proc_category(character)];
    if ((character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ') || character == 0x85)
        found = character == ' ' ? CLASS_SPACE : found | CLASS_SPACE;
    if (character == '\'' || character == '.' || character == ':' || character == 0x2019)
        found |= CLASS_CASELESS_MARK;
    return found & classes;
}

/* Returns whether the nearest character that is no mark, going one way from `at`, has a case. */
static bool neighbour_is_cased(Value string, int64_t at, int64_t (*move)(Value string, int64_t at))
{
    for (at = move(string, at); at >= 0 && at < string.size; at = move(string, at))
        if (!character_is(string_character(string, at), CLASS_CASELESS_MARK))
            return character_is(string_character(string, at), CLASS_CASED);
    return false;
}

static void output_lower(Jinja *jinja, Value string, int64_t at)
{
    int32_t character = string_character(string, at);
    bool final = character == SIGMA && neighbour_is_cased(string, at, string_previous) &&
                 !neighbour_is_cased(string, at, string_next);
    output_character(jinja, final ? FINAL_SIGMA : utf8proc_tolower(character));
    if (character == DOTTED_I)
        output_text(jinja, "\u0307");
}

/* Letters such as the sharp s and ligatures become several capitals. Case folding says which. */
static void output_upper(Jinja *jinja, int32_t character, bool title)
{
    int32_t letters[4];
    int state = 0;
    int64_t count = utf8proc_decompose_char(character, letters, COUNT_OF(letters), UTF8PROC_CASEFOLD, &state);
    bool has_own_title =
        character_is(character, CLASS_TITLE) || (character != SHARP_S && utf8proc_totitle(character) != character);
    if (count < 2 || character_is(character, CLASS_UPPER) || (title && has_own_title)) {
        output_character(jinja, title ? utf8proc_totitle(character) : utf8proc_toupper(character));
        return;
    }
    for (int i = 0; i < count; i++)
        output_character(jinja, title && i > 0 ? letters[i] : utf8proc_toupper(letters[i]));
}

static bool word_starts_after(int32_t character, LetterCase wanted)
{
    if (wanted == CASE_WORDS)
        return character_is(character, CLASS_SPACE) ||
               (character > 0 && character < 0x80 && strchr("-({[<", character));
    return wanted == CASE_UPPER || (wanted == CASE_TITLE && !character_is(character, CLASS_CASED));
}

Value string_recase(Jinja *jinja, Value string, LetterCase wanted)
{
    int64_t start = jinja->output.size;
    bool capital = wanted != CASE_LOWER;
    TextOrigin saved_origin = jinja->output_origin;
    jinja_count_steps(jinja, 4 * string.size);
    for (int64_t at = 0; at < string.size; at = string_next(string, at)) {
        int32_t character = string_character(string, at);
        output_origin_follow(jinja, string, at);
        if (capital)
            output_upper(jinja, character, wanted == CASE_CAPITALIZE || wanted == CASE_TITLE);
        else
            output_lower(jinja, string, at);
        capital = word_starts_after(character, wanted);
    }
    jinja->output_origin = saved_origin;
    Value recased = output_capture(jinja, start);
    recased.is_markup = string.is_markup && wanted != CASE_WORDS;
    return recased;
}
