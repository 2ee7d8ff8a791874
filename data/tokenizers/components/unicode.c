/* NFC, NFD, NFKC and NFKD as the tokenizers library computes them, with lowercasing and segmentation. */
#include "data/tokenizers/components/unicode.h"

#include <utf8proc.h>

void unicode_append(Buffer *out, int32_t character)
{
    uint8_t *bytes = buffer_extend(out, 4);
    out->size -= 4 - utf8proc_encode_char(character, bytes);
}

static bool character_is_space(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

int64_t unicode_space_end(Text text, int64_t at)
{
    for (int64_t next = at; next < text.size && character_is_space(utf8_next(text, &next));)
        at = next;
    return at;
}

int64_t unicode_space_start(Text text, int64_t at)
{
    for (int64_t next = at; next > 0 && character_is_space(utf8_previous(text, &next));)
        at = next;
    return at;
}

int64_t unicode_grapheme_end(Text text, int64_t at)
{
    int32_t state = 0;
    int32_t last = utf8_next(text, &at);
    for (int64_t next = at; at < text.size; at = next) {
        int32_t character = utf8_next(text, &next);
        bool is_ascii_break = last < 0x80 && character < 0x80 && last != '\r';
        if (is_ascii_break || utf8proc_grapheme_break_stateful(last, character, &state))
            break;
        last = character;
    }
    return at;
}

void unicode_lower(Text text, Buffer *out)
{
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    for (int64_t at = 0; at < text.size;) {
        int32_t character = utf8_next(text, &at);
        unicode_append(out, utf8proc_tolower(character));
        if (character == DOTTED_CAPITAL_I)
            unicode_append(out, DOT_ABOVE);
    }
}

/* The tokenizers library normalizes by Unicode 9, so it leaves alone the marks and compatibility forms that came later.
 * U+11A7 is here because utf8proc loses it after a Hangul syllable. */
static bool character_is_inert(int32_t character)
{
    static const int32_t ranges[][2] = {
        {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
        {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},   {0x1715, 0x1715},   {0x1abf, 0x1ace},
        {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},   {0xa7f2, 0xa7f4},   {0xa82c, 0xa82c},   {0xab69, 0xab69},
        {0x10781, 0x107ba}, {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff}, {0x10f46, 0x10f50},
        {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x1183a},
        {0x11930, 0x11938}, {0x1193d, 0x1193e}, {0x11943, 0x11943}, {0x119e0, 0x119e0}, {0x11a34, 0x11a34},
        {0x11a47, 0x11a47}, {0x11a99, 0x11a99}, {0x11d42, 0x11d42}, {0x11d44, 0x11d45}, {0x11d97, 0x11d97},
        {0x11f41, 0x11f42}, {0x16ff0, 0x16ff1}, {0x1e030, 0x1e08f}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae},
        {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
    };
    for (int i = 0; i < COUNT_OF(ranges) && ranges[i][0] <= character; i++)
        if (character <= ranges[i][1])
            return true;
    return false;
}

static int combining_class(int32_t character)
{
    return utf8proc_get_property(character)->combining_class;
}

/* Puts combining marks in canonical order, by a stable counting sort on their class. utf8proc's own sort takes
 * quadratic time on a long run of marks. */
static void marks_sort(int32_t *marks, int64_t count)
{
    Pool pool = {0};
    int32_t *sorted = POOL_NEW(&pool, int32_t, count);
    int64_t offsets[257] = {0};
    for (int64_t i = 0; i < count; i++)
        offsets[combining_class(marks[i]) + 1]++;
    for (int i = 1; i < COUNT_OF(offsets); i++)
        offsets[i] += offsets[i - 1];
    for (int64_t i = 0; i < count; i++)
        sorted[offsets[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, (size_t)count * sizeof *marks);
    pool_free(&pool);
}

/* Orders and composes the decomposed characters in `pending`, and moves them to `out`. */
static void pending_flush(Buffer *pending, int form, Buffer *out)
{
    int32_t *characters = (int32_t *)pending->bytes;
    int64_t count = BUFFER_COUNT(pending, int32_t);
    for (int64_t first = 0; first < count;) {
        int64_t end = first;
        while (end < count && combining_class(characters[end]))
            end++;
        if (end - first > 1)
            marks_sort(characters + first, end - first);
        first = end + 1;
    }
    if (count > 1 && form & FORM_COMPOSED)
        count = utf8proc_normalize_utf32(characters, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (int64_t i = 0; i < count; i++)
        unicode_append(out, characters[i]);
    pending->size = 0;
}

void unicode_normalize(Text text, int form, Buffer *out)
{
    enum { MAX_DECOMPOSITION = 18 };
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form & FORM_COMPATIBLE ? UTF8PROC_COMPAT : 0);
    Buffer pending = {0};
    for (int64_t at = 0; at < text.size;) {
        int32_t character = utf8_next(text, &at);
        bool inert = character >= 0x80 && character_is_inert(character);
        /* Nothing combines with an ASCII character that follows it. */
        if (pending.size && (character < 0x80 || inert))
            pending_flush(&pending, form, out);
        if (character < 0x80 && (at == text.size || !(text.bytes[at] & 0x80))) {
            BUFFER_PUSH(out, char, (char)character);
        } else if (inert) {
            unicode_append(out, character);
        } else {
            int32_t parts[MAX_DECOMPOSITION];
            int64_t count = utf8proc_decompose_char(character, parts, COUNT_OF(parts), options, NULL);
            buffer_append(&pending, (Text){(char *)parts, count * (int64_t)sizeof *parts});
        }
    }
    pending_flush(&pending, form, out);
    free(pending.bytes);
}
