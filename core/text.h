/* Text as people save it, turned into one form: UTF-8 with line feeds and no byte-order mark. */
#pragma once

#include "core/file.h"

/* Reads UTF-8, or UTF-16 that starts with a byte-order mark. Any other encoding would be a guess, and is refused. */
MUST_CHECK bool text_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error);

/* Valid UTF-8 for any bytes: each broken character becomes one U+FFFD. */
Text text_repair(Pool *pool, Text bytes);

/* How many of `bytes` can be repaired now: all but a last character that further bytes may complete. */
int64_t text_settled_size(Text bytes);

/* The candidate that `word` is probably a misspelling of, or NULL. */
const char *text_closest(const char *word, Names candidates);

bool names_hold(Names names, const char *name);

/* "a, b or c" */
const char *text_list(Pool *pool, Names names);
