/* Choices in the JSON of OpenAI's API, whole or a piece at a time. */
#pragma once

#include "launch/serve/choice.h"

/* How much of a choice has been told. */
typedef struct {
    int64_t bytes, tokens, logged;
    int64_t counted_bytes, characters; /* before the last token that has an offset */
    bool finished;
} Told;

/* What a streamed chat says of a choice first. */
json_t *reply_opening(int64_t index);

bool reply_has_news(const Progress *progress, const Told *told);

/* Writes what has not been told yet, which at first is all. An event of a stream may leave some for the next. */
void reply_tell(Output *output, const Choice *choice, int64_t index, Progress progress, Told *told);

/* Of one choice, as far as it has been told. */
json_t *reply_usage_so_far(const Ask *ask, int64_t index, const Told *told);

/* Of choices that have ended. */
json_t *reply_usage(const Ask *ask, const Choice *choices);
