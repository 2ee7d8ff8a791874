/* The patterns of Split and Replace: plain text, or a regex. Regexes in tokenizer.json are written for Oniguruma and
 * run here by PCRE2, so syntax that the two read differently is translated or refused. */
#pragma once

#include "data/tokenizers/loading/reader.h"

/* The word characters of Unicode's technical standard 18, for use inside brackets. */
#define PATTERN_WORD "\\w\\x{200c}\\x{200d}"

typedef struct {
    Text literal;
    struct pcre2_real_code_8 *code; /* NULL for plain text */
} Pattern;

/* What one thread needs to run any pattern. */
typedef struct {
    struct pcre2_real_match_data_8 *data;
    struct pcre2_real_match_context_8 *context;
    bool hit_limit; /* some search hit the backtracking limit, so matches are missing */
} PatternMatcher;

/* An iterator over a text's matches, from the left. The caller sets the first three members. */
typedef struct {
    const Pattern *pattern;
    PatternMatcher *matcher;
    Text text; /* for a regex, it must be valid UTF-8 */
    int64_t first, end;
    bool started;
} PatternSearch;

Pattern pattern_literal(TokenizerReader *reader, Text text);
Pattern pattern_compile(TokenizerReader *reader, Text regex);

/* Reads a component's "pattern", which is {"String": ...} or {"Regex": ...}. */
Pattern pattern_read(TokenizerReader *reader, const json_t *component);

PatternMatcher matcher_create(void);
void matcher_free(PatternMatcher *matcher);

/* Moves [first, end) to the next match, and returns whether there is one. A regex that backtracks past the limit finds
 * no more, and sets the matcher's `hit_limit`. */
bool pattern_search_next(PatternSearch *search);
