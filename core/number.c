/* Parses and formats numbers, sizes and durations. */
#include "core/number.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_NUMBER_BYTES = 64 };

/* Drops underscores between digits, and refuses the hexadecimal, "inf" and "nan" that strtod would take. */
static bool digits_clean(const char *text, char clean[MAX_NUMBER_BYTES])
{
    size_t length = strlen(text);
    if (length == 0 || length >= MAX_NUMBER_BYTES || strspn(text, "0123456789+-.eE_") != length)
        return false;
    for (size_t i = 0; i <= length; i++) {
        bool separator = text[i] == '_' && i > 0 && isdigit(text[i - 1]) && isdigit(text[i + 1]);
        if (!separator)
            *clean++ = text[i];
    }
    return true;
}

bool number_parse_real(const char *text, double *value)
{
    char clean[MAX_NUMBER_BYTES];
    char *end = NULL;
    if (!digits_clean(text, clean))
        return false;
    *value = strtod(clean, &end);
    return *end == '\0' && isfinite(*value);
}

bool number_parse_integer(const char *text, int64_t *value)
{
    char clean[MAX_NUMBER_BYTES];
    char *end = NULL;
    if (!digits_clean(text, clean))
        return false;
    errno = 0;
    *value = strtoll(clean, &end, 10);
    if (*end == '\0')
        return errno == 0;

    double real = 0;
    if (!number_parse_real(text, &real) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *value = (int64_t)real;
    return true;
}

bool number_parse_size(const char *text, int64_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {
        {"", 1},         {"B", 1},        {"kB", 1e3},     {"MB", 1e6},   {"GB", 1e9},   {"TB", 1e12},  {"KiB", 0x1p10},
        {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}, {"T", 0x1p40},
    };
    char digits[MAX_NUMBER_BYTES];
    size_t length = strspn(text, "0123456789._");
    snprintf(digits, sizeof digits, "%.*s", (int)length, text);
    const char *unit = text[length] == ' ' ? text + length + 1 : text + length;
    double value = 0;
    if (!number_parse_real(digits, &value))
        return false;
    for (int i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && value * units[i].bytes < 0x1p62) {
            *bytes = (int64_t)(value * units[i].bytes);
            return true;
        }
    }
    return false;
}

NumberText number_format_size(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    while (value >= 1024) {
        value /= 1024;
        unit++;
    }
    int decimals = unit > 0 ? 1 : 0;
    NumberText number;
    snprintf(number.text, sizeof number.text, "%.*f %s", decimals, value, units[unit]);
    return number;
}

NumberText number_format_count(int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    NumberText number = {{0}};
    for (int i = 0, used = 0; i < length; i++) {
        if (i > 0 && isdigit(digits[i - 1]) && (length - i) % 3 == 0)
            number.text[used++] = ',';
        number.text[used++] = digits[i];
    }
    return number;
}

NumberText number_format_duration(double seconds)
{
    int whole = (int)fmin(seconds + 0.5, 2e9);
    NumberText number;
    if (whole < 60)
        snprintf(number.text, sizeof number.text, "%ds", whole);
    else if (whole < 3600)
        snprintf(number.text, sizeof number.text, "%dm %02ds", whole / 60, whole % 60);
    else if (whole < 86400)
        snprintf(number.text, sizeof number.text, "%dh %02dm", whole / 3600, whole / 60 % 60);
    else
        snprintf(number.text, sizeof number.text, "%dd %02dh", whole / 86400, whole / 3600 % 24);
    return number;
}

NumberText number_format_real(double value)
{
    NumberText number;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        if (strtod(number.text, NULL) == value)
            break;
    }
    return number;
}
