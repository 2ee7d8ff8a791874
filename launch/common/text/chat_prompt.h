/* Applies the chat template: a conversation becomes the ids and images that a model reads, by the same steps as in
 * training. Any number of threads may call this. */
#pragma once

#include "launch/common/text/prompt_images.h"

typedef struct {
    const ChatFormat *format;
    Chat chat;           /* as the user wrote it */
    PromptImages images; /* to attach, beside any that the messages name */
    bool add_special_tokens;
} ChatPrompt;

/* A template writes its own BOS token. Only the processors of vision-language models add one, unless it is there. */
static inline bool chat_adds_special_tokens(const Inference *inference)
{
    return inference->model.vision != NULL;
}

MUST_CHECK bool prompt_from_chat(Pool *pool, const Inference *inference, ChatPrompt prompt, Tokens *tokens,
                                 EncoderInputs *images, Error *error);
