/* Texts become the ids that a model reads. Any number of threads may call these. */
#pragma once

#include "data/chat/format.h"
#include "launch/common/inference/generation_config.h"

/* Refuses an id of the tokenizer's for which the model has no row. */
MUST_CHECK bool prompt_check_ids(const Inference *inference, Tokens tokens, Error *error);

/* With `add_special_tokens`, the tokenizer's own go before and after the text, as in transformers. A prompt for an
 * encoder then always ends in the end token. */
MUST_CHECK bool prompt_from_text(Pool *pool, const Inference *inference, Text text, bool add_special_tokens,
                                 Tokens *tokens, Error *error);

bool prompt_has_chat_template(const Inference *inference);

/* The model must be able to chat. */
MUST_CHECK bool prompt_chat_format(Pool *pool, const Inference *inference, const ChatFormat **format, Error *error);

/* A prompt without tokens becomes the end token, which in training comes before each document. */
MUST_CHECK bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error);

/* Whether the model's encoder reads the prompt, so that the reply is a text of its own. */
static inline bool prompt_goes_to_encoder(const Inference *inference)
{
    return encoder_reads_prompts(&inference->model.encoder);
}

/* The tokens that come before the reply in its sequence. */
static inline int64_t prompt_decoder_length(const Inference *inference, Tokens prompt)
{
    return prompt_goes_to_encoder(inference) ? 1 : prompt.count;
}

/* Moves a request's prompt to the encoder, if that reads it, and leaves the start token in its place. */
void prompt_move_to_encoder(Pool *pool, const Inference *inference, const GenerationConfig *config,
                            EngineRequest *request);
