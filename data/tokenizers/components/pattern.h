/* What a tokenizer searches for: plain text, or a regular expression. Those are written for Oniguruma and run by PCRE2,
 * so syntax that the two read differently is translated or refused. */
#pragma once

#include "data/tokenizers/loading/reader.h"

/* For use inside brackets: the word characters of Unicode's technical standard 18. */
#define PATTERN_WORD "\\w\\x{200c}\\x{200d}"

typedef struct {
    Text literal;
    struct pcre2_real_code_8 *code; /* NULL for plain text */
} Pattern;

/* What one thread needs to run any pattern. */
typedef struct {
    struct pcre2_real_match_data_8 *data;
    struct pcre2_real_match_context_8 *context;
    bool hit_limit; /* some search ended at a limit, so its matches are not all there are */
} PatternMatcher;

/* A walk over a text's matches, from the left. Fill in the first three members. */
typedef struct {
    const Pattern *pattern;
    PatternMatcher *matcher;
    Text text; /* valid UTF-8, for a regular expression */
    int64_t first, end;
    bool started;
} PatternSearch;

Pattern pattern_literal(TokenizerReader *reader, Text text);
Pattern pattern_compile(TokenizerReader *reader, Text expression);

/* The member "pattern" of `part`: {"String": ...} or {"Regex": ...}. */
Pattern pattern_read(TokenizerReader *reader, const json_t *component);

PatternMatcher matcher_create(void);
void matcher_free(PatternMatcher *matcher);

/* Moves [first, end) to the next match. An expression that backtracks past a limit finds no more, and marks
 * the matcher. */
bool pattern_search_next(PatternSearch *search);
