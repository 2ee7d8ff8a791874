/* A prompt record's `answer`, and GRPO's built-in matches of a completion against it. An answer is a string, a number,
 * or a list of those of which any one will do. docs/reference/objectives.md defines the matches. */
#pragma once

#include "optim/objective.h"

typedef enum {
    ANSWER_ABSENT,
    ANSWER_FOUND,
    ANSWER_GAVE_UP, /* the user's regular expression backtracks too much on this text */
} AnswerResult;

typedef struct {
    struct pcre2_real_code_8 **patterns;
    int count;
} Answer;

/* Fails, as bad input, if the record has no `answer` that this match can use. It is thread-safe. */
MUST_CHECK bool answer_compile(Pool *pool, RewardMatch match, const json_t *record, Answer *answer, Error *error);

/* Does the same, and keeps nothing. */
MUST_CHECK bool answer_check(RewardMatch match, const json_t *record, Error *error);

/* `completion` must be valid UTF-8. */
AnswerResult answer_match(const Answer *answer, Text completion);
