/* A conversation as ids with a loss mask, which is set on the assistant's tokens, or on a completion's. */
#pragma once

#include "data/chat/format.h"

/* What a chat template takes for today: 26 July 2024, as Llama 3.1's does. */
#define TRAINING_DATE ((time_t)1721952000)

typedef struct {
    Tokens tokens;
    bool *loss_mask;
} MaskedTokens;

/* The chat is normalised. `wishes` has 1 for each message that asks to count, -1 for one that must not, or else 0. */
MUST_CHECK bool sft_encode_chat(Pool *pool, const ChatFormat *format, Chat chat, const signed char *wishes,
                                MaskedTokens *conversation, Error *error);

/* The prompt and the completion are encoded apart, each as a document is. All of the completion counts. */
MUST_CHECK bool sft_encode_seq2seq(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion,
                                   MaskedTokens *pair, Error *error);

/* `text` is a prompt of `prompt_bytes`, and then its completion. */
MUST_CHECK bool sft_encode_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes,
                                      MaskedTokens *conversation, Error *error);

/* The special tokens with which training teaches a model to end its turn: first after words, then after a call. There
 * are none without a template. */
Tokens sft_stop_tokens(Pool *pool, const Tokenizer *tokenizer);

/* Whether a text's ids lack the tokenizer's first token, or its end token. A text may have spelled them out. */
bool tokens_lack_begin(const Tokenizer *tokenizer, Tokens tokens);
bool tokens_lack_end(const Tokenizer *tokenizer, Tokens tokens);
