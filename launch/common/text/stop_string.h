/* Finds a stop string in a text that comes piece by piece, in time linear in the text (Knuth, Morris and Pratt). */
#pragma once

#include "core/io/file.h"

typedef struct {
    Text text;        /* not empty */
    int32_t *borders; /* for each prefix's length, the length of its longest proper suffix that is also a prefix */
} StopString;

/* The text is not copied, and must outlast the result. */
StopString stop_string_compile(Pool *pool, Text text);

/* `*matched` is how many of the stop's bytes the text ends with, at first 0. Returns how many of the piece's bytes
 * complete the stop for the first time, or 0 if it does not. */
int64_t stop_string_search(const StopString *stop, int32_t *matched, Text piece);
