/* A list of C strings, such as paths, keys or command-line arguments. POOL_APPEND adds to it. */
#pragma once

#include "core/memory/pool.h"

typedef struct {
    const char **items;
    int count;
} StringList;

bool string_list_contains(StringList list, const char *string);

/* Sorts in place, in byte order. */
void string_list_sort(StringList list);

/* Returns whether a sorted list contains the string. */
bool string_list_bsearch(StringList sorted, const char *string);

/* Returns "a, b or c", for a message. A long list is cut short. */
const char *string_list_format(Pool *pool, StringList list);

/* Returns the candidate that `word` is probably a misspelling of, for "did you mean", or NULL. */
const char *text_closest_match(const char *word, StringList candidates);
