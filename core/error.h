/* Error handling. A function that can fail returns false and fills an Error with a kind and one sentence, which callers
 * extend on the way up to `main`. */
#pragma once

#include "core/base.h"

/* Each kind is also the exit status that it leads to. */
typedef enum {
    ERROR_NONE = 0,
    ERROR_FAILED = 1,
    ERROR_INPUT = 2,
    ERROR_INTERRUPTED = 75,
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[2048];
    bool is_corrupt; /* stored bytes were read and are wrong, so trying again will not help */
} Error;

PRINTF_LIKE(3) void error_set(Error *error, ErrorKind kind, const char *format, ...);

/* Puts text before the message, to say where an inner error arose. */
PRINTF_LIKE(2) void error_prefix(Error *error, const char *format, ...);

/* Puts text after the message, to add a remedy that only the caller knows. */
void error_append(Error *error, const char *text);

/* These set the error and evaluate to false, for `return FAIL_INPUT(error, ...)`. FAIL_INPUT is for bad input, FAIL_RUN
 * for a failure at run time, and FAIL_CORRUPT for a damaged file. */
#define FAIL_INPUT(error, ...) (error_set(error, ERROR_INPUT, __VA_ARGS__), false)
#define FAIL_RUN(error, ...) (error_set(error, ERROR_FAILED, __VA_ARGS__), false)
#define FAIL_CORRUPT(error, ...) (error_set(error, ERROR_INPUT, __VA_ARGS__), (error)->is_corrupt = true, false)
