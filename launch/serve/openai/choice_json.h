/* Choices in the JSON of OpenAI's API, whole or a piece at a time. */
#pragma once

#include "launch/serve/openai/choice.h"

/* How much of a choice has been told. */
typedef struct {
    int64_t bytes, tokens, logprobs;
    int64_t counted_bytes, characters; /* before the last token that has an offset */
    bool finished;
} StreamCursor;

/* What a streamed chat says of a choice first. */
json_t *choice_role_chunk(int64_t index);

bool choice_has_unsent(const ChoiceOutput *progress, const StreamCursor *told);

/* Writes what has not been told yet, which at first is all. An event of a stream may leave some for the next. */
void choice_write_json(OutputBuffer *output, const Choice *choice, int64_t index, ChoiceOutput progress,
                       StreamCursor *told);

/* Of one choice, as far as it has been told. */
json_t *usage_of_choice(const CompletionRequest *params, int64_t index, const StreamCursor *told);

/* Of choices that have ended. */
json_t *usage_of_request(const CompletionRequest *params, const Choice *choices);
