/* Images inside data: URLs (RFC 2397). */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "data/images/codec.h"

enum { DIGIT_BITS = 6, DIGIT_NONE = -1 };

/* Returns the value of a digit of the standard alphabet or of the one for URLs. */
static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : DIGIT_NONE;
}

/* Clients wrap lines and leave out the padding, which OpenSSL's decoders do not both allow. */
static bool base64_decode(Pool *pool, const char *name, Text digits, Text *bytes, Error *error)
{
    int8_t values[UINT8_MAX + 1];
    for (int i = 0; i <= UINT8_MAX; i++)
        values[i] = (int8_t)digit_value((char)i);
    while (digits.size && (digits.bytes[digits.size - 1] == '=' || isspace((uint8_t)digits.bytes[digits.size - 1])))
        digits.size--;
    int64_t capacity = digits.size * DIGIT_BITS / 8;
    if (capacity > IMAGE_MAX_BYTES)
        return FAIL_INPUT(error, "%s is larger than the limit of %lld MiB", name, (long long)(IMAGE_MAX_BYTES / MIB));
    Text decoded = {POOL_NEW(pool, char, capacity + 1)};
    uint32_t bits = 0;
    int bit_count = 0;
    for (int64_t i = 0; i < digits.size; i++) {
        uint8_t digit = (uint8_t)digits.bytes[i];
        if (values[digit] == DIGIT_NONE && isspace(digit))
            continue;
        if (values[digit] == DIGIT_NONE)
            return FAIL_INPUT(error, "%s is not valid base64, at byte %lld after the comma", name, (long long)i + 1);
        bits = bits << DIGIT_BITS | (uint8_t)values[digit];
        bit_count += DIGIT_BITS;
        if (bit_count >= 8) {
            bit_count -= 8;
            decoded.bytes[decoded.size++] = (char)(bits >> bit_count);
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
