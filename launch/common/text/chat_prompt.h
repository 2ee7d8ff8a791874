/* A conversation becomes the ids and images that a model reads, by the same steps as in training. Any number of threads
 * may call this. */
#pragma once

#include "launch/common/text/prompt_images.h"

typedef struct {
    const ChatFormat *format;
    Chat chat;           /* as the user wrote it */
    PromptImages images; /* those to attach, beside any that the messages name */
    bool add_special_tokens;
} ChatPrompt;

/* A template writes its own first token, but transformers' processors of images add one unless it has. */
static inline bool chat_adds_special_tokens(const Inference *inference)
{
    return inference->model.vision != NULL;
}

MUST_CHECK bool prompt_from_chat(Pool *pool, const Inference *inference, ChatPrompt prompt, Tokens *tokens,
                                 EncoderInputs *exhibits, Error *error);
