/* Numbers as people write them and like to read them. */
#pragma once

#include "core/base.h"

/* Decimal forms such as 0.1, 2e-5 and 10_000. Nothing may follow the number, and it must be finite. */
MUST_CHECK bool number_parse_real(const char *text, double *value);

/* The same forms, where the value is whole: 1e4 is 10000. */
MUST_CHECK bool number_parse_integer(const char *text, int64_t *value);

/* Bytes, with an optional unit: 600MiB, 1.5 GB. */
MUST_CHECK bool number_parse_size(const char *text, int64_t *bytes);

/* Short text by value, to be used within one expression: printf("%s", number_format_size(n).text). */
typedef struct {
    char text[32];
} NumberText;

NumberText number_format_size(int64_t bytes);      /* 1.5 GiB */
NumberText number_format_count(int64_t count);     /* 1,234,567 */
NumberText number_format_duration(double seconds); /* 2h 05m */

/* The shortest text that reads back as the same value. */
NumberText number_format_real(double value);
