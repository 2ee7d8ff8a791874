#include "data/jinja/parser/literal.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "data/jinja/values/unicode.h"

/* 16 for a byte that is no digit. */
static int digit_value(char byte)
{
    int lower = tolower((unsigned char)byte);
    return isdigit(lower) ? lower - '0' : isxdigit(lower) ? lower - 'a' + 10 : 16;
}

static const char *code_point_read(Jinja *jinja, const char *at, int base, int least, int most)
{
    int64_t code = 0;
    int count = 0;
    for (; count < most && digit_value(at[count]) < base; count++)
        code = code * base + digit_value(at[count]);
    if (count < least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        jinja_fail(jinja, "an escape in this string names no character; write the character itself");
    output_character(jinja, (int32_t)code);
    return at + count;
}

/* From just after a backslash. As in Python, one that starts no escape stays. */
static const char *escape_read(Jinja *jinja, const char *at)
{
    static const char letters[] = "abfnrtv\\'\"";
    const char *letter = strchr(letters, *at);
    int digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    if (digits)
        return code_point_read(jinja, at + 1, 16, digits, digits);
    if (digit_value(*at) < 8)
        return code_point_read(jinja, at, 8, 1, 3);
    if (*at == 'N')
        jinja_fail(jinja, "escapes of the form \\N{name} are not supported; write the character itself");
    if (*at != '\n')
        output_character(jinja, letter ? "\a\b\f\n\r\t\v\\'\""[letter - letters] : '\\');
    return letter || *at == '\n' ? at + 1 : at;
}

Value string_literal_read(Jinja *jinja, const char **at)
{
    int64_t start = jinja->output.size;
    const char *next = *at + 1;
    while (*next != **at) {
        if (!*next)
            jinja_fail(jinja, "this string never ends; close it with %c", **at);
        if (*next == '\\' && next[1])
            next = escape_read(jinja, next + 1);
        else
            output_bytes(jinja, next++, 1);
    }
    *at = next + 1;
    return output_capture(jinja, start);
}

/* Copies a prefix of `skipped` bytes and the digits after it, without underscores; or nothing, if no digit follows. */
static bool digits_copy(Jinja *jinja, const char **at, int skipped, int base)
{
    if (digit_value((*at)[skipped]) >= base)
        return false;
    output_bytes(jinja, *at, skipped);
    for (*at += skipped; digit_value((*at)[**at == '_']) < base; (*at)++)
        output_bytes(jinja, *at, **at != '_');
    return true;
}

Value number_literal_read(Jinja *jinja, const char **at, bool may_be_real)
{
    int prefix = **at == '0' ? tolower((unsigned char)(*at)[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    base = base != 10 && digit_value((*at)[2]) < base ? base : 10;
    *at += base == 10 ? 0 : 2;
    int64_t start = jinja->output.size;
    digits_copy(jinja, at, 0, base);
    bool decimal = may_be_real && base == 10;
    bool fraction = decimal && **at == '.' && digits_copy(jinja, at, 1, 10);
    bool exponent = decimal && (**at == 'e' || **at == 'E') &&
                    digits_copy(jinja, at, (*at)[1] == '+' || (*at)[1] == '-' ? 2 : 1, 10);
    const char *digits = output_capture(jinja, start).bytes;
    if (fraction || exponent)
        return value_float(strtod(digits, NULL));
    errno = 0;
    int64_t integer = strtoll(digits, NULL, base);
    if (errno)
        jinja_fail(jinja, "this number does not fit in 64 bits");
    return value_integer(integer);
}
