/* Writes one element of `choices` in OpenAI's format, whole or as a stream's delta, with its logprobs. */
#pragma once

#include "launch/serve/openai/choice.h"

/* How much of a choice's output has been written. It starts as zeros. */
typedef struct {
    int64_t bytes, tokens, logprobs;
    int64_t offset_bytes, offset_characters; /* the last `text_offset`, in both units */
    bool finished;
} StreamCursor;

/* Returns the first delta of a streamed chat's choice, which only names the role. */
json_t *choice_role_chunk(int64_t index);

bool choice_has_unsent(const ChoiceOutput *output, const StreamCursor *cursor);

/* Writes the part of `output` that lies beyond the cursor, and advances the cursor. In a stream it may leave some for
 * the next chunk. */
void choice_write_json(OutputBuffer *body, const Choice *choice, int64_t index, ChoiceOutput output,
                       StreamCursor *cursor);
