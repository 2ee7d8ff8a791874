/* UTF-8 validation and repair on top of utf8proc, and sanitising of text for terminals. */
#include "core/text.h"

#include <stdio.h>
#include <utf8proc.h>

#include "core/io/text_decoder.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define REPLACEMENT_UTF8 "\xef\xbf\xbd"

enum { REPLACEMENT_CHARACTER = 0xfffd, MAX_CHARACTER_BYTES = 4 };

typedef struct {
    int32_t code_point; /* U+FFFD if it is invalid */
    int64_t size;
    bool is_valid;
} Utf8Character;

/* Returns whether more bytes could make these one valid character. The range that a next byte may take always includes
 * the lowest or the highest continuation byte, so it is enough to try those two. */
static bool character_is_incomplete(Text bytes)
{
    static const uint8_t paddings[] = {0x80, 0xbf};
    for (int i = 0; i < COUNT_OF(paddings); i++) {
        uint8_t padded[MAX_CHARACTER_BYTES];
        int32_t code_point = 0;
        memset(padded, paddings[i], sizeof padded);
        memcpy(padded, bytes.bytes, (size_t)bytes.size);
        if (utf8proc_iterate(padded, sizeof padded, &code_point) > bytes.size)
            return true;
    }
    return false;
}

/* An invalid character takes as many bytes as could start a valid one, and at least one: Unicode's "maximal subpart".
 */
static int64_t invalid_character_size(Text bytes)
{
    int64_t size = min_i64(MAX_CHARACTER_BYTES - 1, bytes.size);
    while (size > 1 && !character_is_incomplete(text_slice(bytes, 0, size)))
        size--;
    return size;
}

static inline Utf8Character character_at(Text text, int64_t at)
{
    const uint8_t *bytes = (const uint8_t *)text.bytes + at;
    if (bytes[0] < 0x80)
        return (Utf8Character){.code_point = bytes[0], .size = 1, .is_valid = true};
    int32_t code_point = 0;
    int64_t size = utf8proc_iterate(bytes, text.size - at, &code_point);
    if (size > 0)
        return (Utf8Character){.code_point = code_point, .size = size, .is_valid = true};
    return (Utf8Character){.code_point = REPLACEMENT_CHARACTER, .size = invalid_character_size(text_from(text, at))};
}

int64_t text_bom_size(Text bytes)
{
    if (text_starts_with(bytes, UTF16LE_BOM) || text_starts_with(bytes, UTF16BE_BOM))
        return strlen(UTF16LE_BOM);
    return bytes.size - text_skip_bom(bytes).size;
}

Text text_skip_bom(Text text)
{
    return text_starts_with(text, UTF8_BOM) ? text_from(text, strlen(UTF8_BOM)) : text;
}

int64_t text_valid_utf8_size(Text bytes)
{
    int64_t at = 0;
    while (at < bytes.size) {
        Utf8Character character = character_at(bytes, at);
        if (!character.is_valid)
            break;
        at += character.size;
    }
    return at;
}

bool text_is_utf8(Text bytes)
{
    return text_valid_utf8_size(bytes) == bytes.size;
}

bool text_check_utf8(Text bytes, int64_t *line, Error *error)
{
    int64_t size = bytes.size ? (int64_t)strnlen(bytes.bytes, (size_t)text_valid_utf8_size(bytes)) : 0;
    if (size == bytes.size)
        return true;
    for (int64_t at = 0; at < size; at++)
        if (bytes.bytes[at] == '\n')
            (*line)++;
    return FAIL_INPUT(error,
                      "this is not UTF-8 text, having the byte 0x%02x; save the file as UTF-8, for example with iconv",
                      (unsigned char)bytes.bytes[size]);
}

bool text_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error)
{
    Pool scratch = {0};
    Text bytes;
    TextDecoder decoder;
    Buffer decoded = {0};
    bool ok = file_read(&scratch, path, limit, &bytes, error) &&
              text_decoder_open(&scratch, path, &bytes, &decoder, error) &&
              text_decoder_append(&decoder, &bytes, true, &decoded, error);
    pool_free(&scratch);
    *text = buffer_finish(pool, &decoded);
    if (!ok)
        return false;
    int64_t line = 1;
    if (text_check_utf8(*text, &line, error))
        return true;
    error_prefix(error, "%s:%lld: ", path, (long long)line);
    return false;
}

Text text_repair_utf8(Pool *pool, Text bytes)
{
    Text replacement = text_of(REPLACEMENT_UTF8);
    int64_t max_size = replacement.size * bytes.size;
    Text repaired = {POOL_NEW(pool, char, max_size + 1), 0};
    for (int64_t at = 0; at < bytes.size;) {
        Utf8Character character = character_at(bytes, at);
        Text piece = character.is_valid ? text_slice(bytes, at, at + character.size) : replacement;
        memcpy(repaired.bytes + repaired.size, piece.bytes, (size_t)piece.size);
        repaired.size += piece.size;
        at += character.size;
    }
    return repaired;
}

int64_t text_complete_utf8_size(Text bytes)
{
    for (int64_t at = max_i64(0, bytes.size - (MAX_CHARACTER_BYTES - 1)); at < bytes.size; at++)
        if (character_is_incomplete(text_from(bytes, at)))
            return at;
    return bytes.size;
}

static bool character_is_unsafe(Utf8Character character, const char *allowed)
{
    int32_t code = character.code_point;
    if (code < ' ')
        return !code || !strchr(allowed, code);
    bool is_del_or_c1 = code >= 0x7f && code <= 0x9f;
    bool is_separator_or_bidi_override = code >= 0x2028 && code <= 0x202e;
    bool is_bidi_isolate = code >= 0x2066 && code <= 0x2069;
    return !character.is_valid || is_del_or_c1 || is_separator_or_bidi_override || is_bidi_isolate;
}

int64_t text_sanitize(Text text, const char *allowed)
{
    int64_t size = 0;
    for (int64_t at = 0; at < text.size;) {
        Utf8Character character = character_at(text, at);
        if (character_is_unsafe(character, allowed))
            text.bytes[size++] = '?';
        else
            for (int64_t i = 0; i < character.size; i++)
                text.bytes[size++] = text.bytes[at + i];
        at += character.size;
    }
    return size;
}

const char *text_sanitize_json(Pool *pool, Text json)
{
    enum { ESCAPE_BYTES = sizeof "\\u0000" - 1 };
    char *sanitized = POOL_NEW(pool, char, 1 + json.size * ESCAPE_BYTES);
    char *end = sanitized;
    for (int64_t at = 0; at < json.size;) {
        Utf8Character character = character_at(json, at);
        if (character_is_unsafe(character, "\n"))
            end += snprintf(end, ESCAPE_BYTES + 1, "\\u%04X", character.code_point & 0xffff);
        else
            end = mempcpy(end, json.bytes + at, (size_t)character.size);
        at += character.size;
    }
    return sanitized;
}
