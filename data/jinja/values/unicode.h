/* Strings as Unicode characters, with the classes and cases that Python gives them. Offsets count bytes. */
#pragma once

#include "data/jinja/values/value.h"

/* These return the character that starts at an offset, and the offsets of its neighbours. */
int32_t string_character(Value string, int64_t at);
int64_t string_next(Value string, int64_t at);
int64_t string_previous(Value string, int64_t at);

int64_t string_length(Jinja *jinja, Value string);

void output_character(Jinja *jinja, int32_t character);

/* Writes the character as \xe9, \u20ac or \U0001f600. */
void output_escape(Jinja *jinja, int32_t character);

enum {
    CLASS_SPACE = 1 << 0,
    CLASS_DIGIT = 1 << 1,
    CLASS_NUMERAL = 1 << 2,
    CLASS_LETTER = 1 << 3,
    CLASS_LOWER = 1 << 4,
    CLASS_UPPER = 1 << 5,
    CLASS_TITLE = 1 << 6,
    CLASS_CASELESS_MARK = 1 << 7, /* may stand inside a word */
    CLASS_UNPRINTABLE = 1 << 8,
    CLASS_CASED = CLASS_LOWER | CLASS_UPPER | CLASS_TITLE,
};

/* Returns whether the character is in any of the classes. */
bool character_is(int32_t character, int classes);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE, /* Python's: a word starts after anything without case */
    CASE_WORDS, /* Jinja2's title: a word starts after a space, a hyphen or an opening bracket */
} LetterCase;

Value string_recase(Jinja *jinja, Value string, LetterCase wanted);
