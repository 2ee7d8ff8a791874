/* Tokenizes prompts, and checks them against the model. Any number of threads may call these. */
#pragma once

#include "data/chat/format.h"
#include "launch/common/inference/generation_config.h"

/* Refuses an id that the tokenizer has but the model's embedding lacks. */
MUST_CHECK bool prompt_check_ids(const Inference *inference, Tokens tokens, Error *error);

/* With `add_special_tokens`, the tokenizer's own go before and after the text, as in transformers. A prompt for an
 * encoder then always ends in the EOS token. */
MUST_CHECK bool prompt_from_text(Pool *pool, const Inference *inference, Text text, bool add_special_tokens,
                                 Tokens *tokens, Error *error);

bool prompt_has_chat_template(const Inference *inference);

/* Compiles the chat template, which the model must have. On failure `*format` is NULL. */
MUST_CHECK bool prompt_chat_format(Pool *pool, const Inference *inference, const ChatFormat **format, Error *error);

/* A prompt without tokens becomes the EOS token, which in training comes before each document. */
MUST_CHECK bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error);

/* Whether this is an encoder-decoder model. Its encoder reads the prompt, and the output is a text of its own. */
static inline bool prompt_goes_to_encoder(const Inference *inference)
{
    return encoder_reads_prompts(&inference->model.encoder);
}

/* Returns how many tokens the decoder has before its output. */
static inline int64_t prompt_decoder_length(const Inference *inference, Tokens prompt)
{
    return prompt_goes_to_encoder(inference) ? 1 : prompt.count;
}

/* For an encoder-decoder model, the prompt becomes the encoder input, and the decoder's start token the prompt. */
void prompt_move_to_encoder(Pool *pool, const Inference *inference, const GenerationConfig *config,
                            EngineRequest *request);
