/* Images inside data: URLs (RFC 2397). */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "data/images/codec.h"

enum { DIGIT_BITS = 6, DIGIT_NONE = -1 };

/* Of the standard alphabet or the one for URLs. */
static int digit_value(char digit)
{
    return digit >= 'A' && digit <= 'Z'   ? digit - 'A'
           : digit >= 'a' && digit <= 'z' ? digit - 'a' + 26
           : digit >= '0' && digit <= '9' ? digit - '0' + 52
           : digit == '+' || digit == '-' ? 62
           : digit == '/' || digit == '_' ? 63
                                          : DIGIT_NONE;
}

/* Clients wrap lines and leave out the padding, which OpenSSL's decoders do not both allow. */
static bool base64_decode(Pool *pool, const char *name, Text digits, Text *bytes, Error *error)
{
    int8_t values[UINT8_MAX + 1];
    for (int i = 0; i <= UINT8_MAX; i++)
        values[i] = (int8_t)digit_value((char)i);
    while (digits.size && (digits.bytes[digits.size - 1] == '=' || isspace((uint8_t)digits.bytes[digits.size - 1])))
        digits.size--;
    int64_t most = digits.size * DIGIT_BITS / 8;
    if (most > IMAGE_MAX_BYTES)
        return FAIL_INPUT(error, "%s is larger than the limit of %lld MiB", name, (long long)(IMAGE_MAX_BYTES / MIB));
    Text decoded = {POOL_NEW(pool, char, most + 1)};
    uint32_t bits = 0;
    int held = 0;
    for (int64_t i = 0; i < digits.size; i++) {
        uint8_t digit = (uint8_t)digits.bytes[i];
        if (values[digit] == DIGIT_NONE && isspace(digit))
            continue;
        if (values[digit] == DIGIT_NONE)
            return FAIL_INPUT(error, "%s is not valid base64, at byte %lld after the comma", name, (long long)i + 1);
        bits = bits << DIGIT_BITS | (uint8_t)values[digit];
        held += DIGIT_BITS;
        if (held >= 8) {
            held -= 8;
            decoded.bytes[decoded.size++] = (char)(bits >> held);
        }
    }
    *bytes = decoded;
    return true;
}

static bool word_starts(Text text, Text word)
{
    return text.size >= word.size && strncasecmp(text.bytes, word.bytes, (size_t)word.size) == 0;
}

bool image_url_read(Pool *pool, const char *name, Text url, Text *bytes, Error *error)
{
    const Text encoding = BYTES_OF(";base64,");
    if (!word_starts(url, BYTES_OF("data:")))
        return FAIL_INPUT(error, "%s must be a URL such as data:image/png;base64,...; no other is fetched", name);
    const char *comma = memchr(url.bytes, ',', (size_t)url.size);
    int64_t head = comma ? comma + 1 - url.bytes : 0;
    if (!word_starts(url, BYTES_OF("data:image/")) || head < encoding.size ||
        !word_starts(bytes_after(url, head - encoding.size), encoding))
        return FAIL_INPUT(error, "%s must start as data:image/jpeg;base64, or data:image/png;base64, does", name);
    return base64_decode(pool, name, bytes_after(url, head), bytes, error);
}
