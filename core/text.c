#include "core/text.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    int size;  /* the bytes that belong to it so far */
    int whole; /* the bytes that it should have; 0 if its first byte starts nothing */
} Character;

/* Follows table 3-7 of the Unicode standard, which rules out overlong forms and surrogates. */
static Character character_scan(Text text, int64_t at)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes + at;
    int lead = bytes[0];
    Character character = {1, lead < 0x80   ? 1
                              : lead < 0xc2 ? 0
                              : lead < 0xe0 ? 2
                              : lead < 0xf0 ? 3
                              : lead < 0xf5 ? 4
                                            : 0};
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    while (character.size < character.whole && at + character.size < text.size && bytes[character.size] >= low &&
           bytes[character.size] <= high) {
        character.size++;
        low = 0x80;
        high = 0xbf;
    }
    return character;
}

bool text_starts_with(Text text, const char *start)
{
    return text_equal(text_slice(text, 0, min_i64(text.size, (int64_t)strlen(start))), text_of(start));
}

int64_t text_common_prefix_size(Text a, Text b)
{
    int64_t size = 0;
    while (size < a.size && size < b.size && a.bytes[size] == b.bytes[size])
        size++;
    return size;
}

bool text_has_only(Text text, const char *set)
{
    for (int64_t at = 0; at < text.size; at++)
        if (!text.bytes[at] || !strchr(set, text.bytes[at]))
            return false;
    return true;
}

Text text_skip_bom(Text text)
{
    return text_starts_with(text, "\xef\xbb\xbf") ? text_from(text, 3) : text;
}

const char *text_utf16_name(Text bytes)
{
    return text_starts_with(bytes, "\xff\xfe") ? "UTF-16LE" : text_starts_with(bytes, "\xfe\xff") ? "UTF-16BE" : NULL;
}

int64_t text_normalize_newlines(Text text, bool *after_return)
{
    if (!text.size || (!*after_return && !memchr(text.bytes, '\r', (size_t)text.size)))
        return text.size;
    int64_t size = 0;
    for (int64_t at = 0; at < text.size; at++) {
        char byte = text.bytes[at];
        if (byte != '\n' || !*after_return)
            text.bytes[size++] = (char)(byte == '\r' ? '\n' : byte);
        *after_return = byte == '\r';
    }
    return size;
}

/* The bytes before the first broken character. */
static int64_t valid_size(Text bytes)
{
    int64_t at = 0;
    while (at < bytes.size) {
        Character character = bytes.bytes[at] & 0x80 ? character_scan(bytes, at) : (Character){1, 1};
        if (character.size != character.whole)
            break;
        at += character.size;
    }
    return at;
}

bool text_is_utf8(Text bytes)
{
    return valid_size(bytes) == bytes.size;
}

bool text_check_utf8(Text bytes, int64_t *line, Error *error)
{
    int64_t size = bytes.size ? (int64_t)strnlen(bytes.bytes, (size_t)valid_size(bytes)) : 0;
    if (size == bytes.size)
        return true;
    for (int64_t at = 0; at < size; at++)
        *line += bytes.bytes[at] == '\n';
    return FAIL_INPUT(error,
                      "this is not UTF-8 text, having the byte 0x%02x; save the file as UTF-8, for example with iconv",
                      (unsigned char)bytes.bytes[size]);
}

static bool utf16_convert(Pool *pool, Text *text)
{
    iconv_t converter = iconv_open("UTF-8", text_utf16_name(*text));
    if ((intptr_t)converter == -1)
        return false;
    size_t unread = (size_t)text->size;
    size_t room = 2 * unread;
    char *converted = POOL_NEW(pool, char, (int64_t)room + 1);
    char *end = converted;
    bool ok = iconv(converter, &text->bytes, &unread, &end, &room) != (size_t)-1;
    iconv_close(converter);
    *text = (Text){converted, end - converted};
    return ok;
}

bool text_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error)
{
    if (!file_read(pool, path, limit, text, error))
        return false;
    if (text_utf16_name(*text) && !utf16_convert(pool, text))
        return FAIL_INPUT(error, "%s starts as UTF-16 but is damaged or cut short; save it again as UTF-8", path);
    *text = text_skip_bom(*text);
    text->size = text_normalize_newlines(*text, &(bool){false});
    text->bytes[text->size] = '\0';
    int64_t line = 1;
    if (text_check_utf8(*text, &line, error))
        return true;
    error_prefix(error, "%s:%lld: ", path, (long long)line);
    return false;
}

Text text_repair_utf8(Pool *pool, Text bytes)
{
    Text repaired = {POOL_NEW(pool, char, 3 * bytes.size + 1), 0};
    for (int64_t at = 0; at < bytes.size;) {
        Character character = character_scan(bytes, at);
        bool valid = character.size == character.whole;
        int size = valid ? character.size : 3;
        memcpy(repaired.bytes + repaired.size, valid ? bytes.bytes + at : "\xef\xbf\xbd", (size_t)size);
        repaired.size += size;
        at += character.size;
    }
    return repaired;
}

int64_t text_complete_utf8_size(Text bytes)
{
    for (int64_t at = max_i64(0, bytes.size - 3); at < bytes.size; at++) {
        Character character = character_scan(bytes, at);
        if (character.size < character.whole && at + character.size == bytes.size)
            return at;
    }
    return bytes.size;
}

/* U+FFFD for a broken one. */
static uint32_t character_code(const char *bytes, Character character)
{
    if (character.size != character.whole)
        return 0xfffd;
    uint32_t code = (unsigned char)bytes[0] & (0xffU >> (character.size > 1 ? character.size + 1 : 1));
    for (int i = 1; i < character.size; i++)
        code = code << 6 | ((unsigned char)bytes[i] & 0x3f);
    return code;
}

/* C0, DEL and C1; the separators of lines and paragraphs, with the bidirectional embeddings and overrides; and the
 * bidirectional isolates. */
static bool code_steers(uint32_t code, const char *kept)
{
    if (code < ' ')
        return !code || !strchr(kept, (int)code);
    return (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

int64_t text_sanitize(Text text, const char *kept)
{
    int64_t size = 0;
    for (int64_t at = 0; at < text.size;) {
        Character character = character_scan(text, at);
        if (character.size != character.whole || code_steers(character_code(text.bytes + at, character), kept))
            text.bytes[size++] = '?';
        else
            for (int i = 0; i < character.size; i++)
                text.bytes[size++] = text.bytes[at + i];
        at += character.size;
    }
    return size;
}

const char *text_sanitize_json(Pool *pool, Text json)
{
    enum { ESCAPE_BYTES = sizeof "\\u0000" - 1 };
    char *defused = POOL_NEW(pool, char, 1 + json.size * ESCAPE_BYTES);
    char *end = defused;
    for (int64_t at = 0; at < json.size;) {
        Character character = character_scan(json, at);
        uint32_t code = character_code(json.bytes + at, character);
        if (character.size != character.whole || code_steers(code, "\n"))
            end += snprintf(end, ESCAPE_BYTES + 1, "\\u%04X", code & 0xffff);
        else
            end = mempcpy(end, json.bytes + at, (size_t)character.size);
        at += character.size;
    }
    return defused;
}

enum { LONGEST_WORD = 64 };

/* Levenshtein's distance, ignoring case. */
static int64_t edit_distance(const char *a, const char *b)
{
    int64_t length = (int64_t)strlen(b);
    if (length > LONGEST_WORD || strlen(a) > LONGEST_WORD)
        return INT64_MAX;
    int64_t row[LONGEST_WORD + 1];
    for (int64_t j = 0; j <= LONGEST_WORD; j++)
        row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            int64_t replaced = diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = min_i64(replaced, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *text_closest_match(const char *word, StringList candidates)
{
    const char *closest = NULL;
    int64_t least = strlen(word) > 3 ? 3 : 2;
    for (int i = 0; i < candidates.count; i++) {
        int64_t distance = edit_distance(word, candidates.items[i]);
        if (distance < least) {
            least = distance;
            closest = candidates.items[i];
        }
    }
    return closest;
}

bool string_list_contains(StringList names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

const char *string_list_format(Pool *pool, StringList names)
{
    enum { MAX_SHOWN = 32 };
    const char *list = names.count ? names.items[0] : "nothing";
    for (int i = 1; i < names.count && i < MAX_SHOWN; i++)
        list = pool_format(pool, "%s%s%s", list, i + 1 == names.count ? " or " : ", ", names.items[i]);
    return names.count > MAX_SHOWN ? pool_format(pool, "%s and more", list) : list;
}
