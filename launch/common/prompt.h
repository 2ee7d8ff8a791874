/* Texts and conversations become the ids that a model reads. Any number of threads may call these. */
#pragma once

#include "data/chat.h"
#include "launch/common/generation_config.h"

/* With what the tokenizer puts before a text, if this one `begins` a document. A prompt for an encoder then gets the
 * end token too. */
MUST_CHECK bool prompt_of_text(Pool *pool, const Inference *inference, Text text, bool begins, Tokens *tokens,
                               Error *error);

/* The model must have a template. */
MUST_CHECK bool prompt_template(Pool *pool, const Inference *inference, const ChatTemplate **template, Error *error);

/* Supplies the chat's special tokens. A template that wants a first token writes it, so `begins` is seldom right. */
MUST_CHECK bool prompt_of_chat(Pool *pool, const Inference *inference, const ChatTemplate *template, Chat chat,
                               bool begins, Tokens *tokens, Error *error);

/* A prompt without tokens becomes the end token, which in training comes before each document. */
MUST_CHECK bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error);

/* Whether the model's encoder reads the prompt, so that the reply is a text of its own. */
static inline bool prompt_is_encoded(const Inference *inference)
{
    return encoder_reads_prompts(&inference->model.encoder);
}

/* The tokens that come before the reply in its sequence. */
static inline int64_t prompt_lead(const Inference *inference, Tokens prompt)
{
    return prompt_is_encoded(inference) ? 1 : prompt.count;
}

/* Moves a request's prompt to the encoder, if that reads it, and leaves the start token in its place. */
void prompt_route(Pool *pool, const Inference *inference, const GenerationConfig *config, Request *request);
