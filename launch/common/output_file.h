/* A file that an option names as an output may replace, or add to, only an earlier output of the same kind. */
#pragma once

#include "core/io/file.h"

typedef enum {
    OUTPUT_EVENTS, /* it is appended to, and so may also be a pipe or a terminal */
    OUTPUT_LOGITS,
    OUTPUT_REPORT,
    OUTPUT_MATRIX_JSON,
    OUTPUT_MATRIX_SHEET,
} OutputKind;

typedef struct {
    const char *option, *path; /* the path is NULL if the option was not given */
    OutputKind kind;
    const char *input; /* a file that the command reads and that could be empty or of that kind; or NULL */
} OutputFile;

/* Refuses a path that holds anything else, or whose folder does not exist. Call it before the work begins. */
MUST_CHECK bool output_file_check(OutputFile output, Error *error);
