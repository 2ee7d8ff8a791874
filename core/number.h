/* Parses numbers as people write them, and formats them as people like to read them. */
#pragma once

#include "core/base.h"

/* Parses decimal forms such as 0.1, 2e-5 and 10_000. Nothing may follow the number, and it must be finite. */
MUST_CHECK bool number_parse_real(const char *text, double *value);

/* Parses the same forms, if the value is an integer: 1e4 is 10000. */
MUST_CHECK bool number_parse_integer(const char *text, int64_t *value);

/* Parses a number of bytes with an optional unit, such as 600MiB or 1.5 GB. */
MUST_CHECK bool number_parse_size(const char *text, int64_t *bytes);

/* A short string that is returned by value, for use within one expression: printf("%s", number_format_size(n).text). */
typedef struct {
    char text[32];
} NumberText;

NumberText number_format_size(int64_t bytes);      /* 1.5 GiB */
NumberText number_format_count(int64_t count);     /* 1,234,567 */
NumberText number_format_duration(double seconds); /* 2h 05m */

/* Returns the shortest text that reads back as the same value. */
NumberText number_format_real(double value);
