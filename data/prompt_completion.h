/* A prompt followed by its completion, which is the unit that DPO and GRPO score and train on. */
#pragma once

#include "data/tokens.h"

typedef struct {
    Tokens tokens;         /* the prompt's, then the completion's */
    int64_t prompt_length; /* at least 1 */
} PromptCompletion;

static inline int64_t completion_length(PromptCompletion sequence)
{
    return sequence.tokens.count - sequence.prompt_length;
}
