/* Reads string and number literals, by Python's rules. */
#include "data/jinja/parser/literal.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "data/jinja/values/unicode.h"

/* Returns 16 for a byte that is no digit in any base. */
static int digit_value(char byte)
{
    int lower = tolower((unsigned char)byte);
    if (isdigit(lower))
        return lower - '0';
    return isxdigit(lower) ? lower - 'a' + 10 : 16;
}

static const char *code_point_read(Jinja *jinja, const char *at, int base, int min_digits, int max_digits)
{
    int64_t code = 0;
    int count = 0;
    for (; count < max_digits && digit_value(at[count]) < base; count++)
        code = code * base + digit_value(at[count]);
    if (count < min_digits || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        jinja_fail(jinja, "an escape in this string names no character; write the character itself");
    output_character(jinja, (int32_t)code);
    return at + count;
}

/* Reads an escape, from just after its backslash. As in Python, a backslash that starts no escape stays. */
static const char *escape_read(Jinja *jinja, const char *at)
{
    static const char letters[] = "abfnrtv\\'\"";
    const char *letter = strchr(letters, *at);
    if (*at == 'x')
        return code_point_read(jinja, at + 1, 16, 2, 2);
    if (*at == 'u')
        return code_point_read(jinja, at + 1, 16, 4, 4);
    if (*at == 'U')
        return code_point_read(jinja, at + 1, 16, 8, 8);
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

/* Outputs a prefix of `prefix_size` bytes and the digits after it, without underscores. If no digit follows the prefix,
 * it does nothing and returns false. */
static bool digits_copy(Jinja *jinja, const char **at, int prefix_size, int base)
{
    if (digit_value((*at)[prefix_size]) >= base)
        return false;
    output_bytes(jinja, *at, prefix_size);
    const char *next = *at + prefix_size;
    for (;;) {
        const char *digit = *next == '_' ? next + 1 : next;
        if (digit_value(*digit) >= base)
            break;
        output_bytes(jinja, digit, 1);
        next = digit + 1;
    }
    *at = next;
    return true;
}

/* Returns the base that a prefix such as 0x gives, if a digit follows it, and otherwise 10. */
static int base_find(const char *number)
{
    int prefix = number[0] == '0' ? tolower((unsigned char)number[1]) : 0;
    int base = 10;
    if (prefix == 'x')
        base = 16;
    else if (prefix == 'o')
        base = 8;
    else if (prefix == 'b')
        base = 2;
    return base != 10 && digit_value(number[2]) < base ? base : 10;
}

Value number_literal_read(Jinja *jinja, const char **at, bool may_be_float)
{
    int base = base_find(*at);
    if (base != 10)
        *at += strlen("0x");
    int64_t start = jinja->output.size;
    digits_copy(jinja, at, 0, base);
    bool decimal = may_be_float && base == 10;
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
