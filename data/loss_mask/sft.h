/* Supervised fine-tuning (SFT): tokenizes a conversation and gives it a loss mask, which keeps the assistant's tokens
 * (assistant-only loss) or a completion's (completion-only loss). */
#pragma once

#include "data/chat/format.h"

/* What a chat template takes for today: 26 July 2024, as Llama 3.1's does. */
#define TRAINING_DATE ((time_t)1721952000)

typedef struct {
    Tokens tokens;
    bool *loss_mask; /* [tokens]: true for those that are trained on */
} MaskedTokens;

/* What a message asks for, by a key such as `weight`. Without one, the assistant's turns are trained on. */
typedef enum { TRAIN_FLAG_UNSET, TRAIN_FLAG_ON, TRAIN_FLAG_OFF } TrainFlag;

/* Renders a normalised chat with its template, and encodes it. `train_flags` has an entry for each message. */
MUST_CHECK bool sft_encode_chat(Pool *pool, const ChatFormat *format, Chat chat, const TrainFlag *train_flags,
                                MaskedTokens *encoded, Error *error);

/* Encodes the prompt and the completion apart, each as a document is. All of the completion is trained on. */
MUST_CHECK bool sft_encode_seq2seq(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion,
                                   MaskedTokens *encoded, Error *error);

/* Encodes `text`, which is a prompt of `prompt_bytes` and then its completion. */
MUST_CHECK bool sft_encode_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes,
                                      MaskedTokens *encoded, Error *error);

/* Returns the special tokens with which training teaches a model to end its turn: first after words, then after a tool
 * call. There are none without a chat template. */
Tokens sft_stop_tokens(Pool *pool, const Tokenizer *tokenizer);

/* Whether a text's ids lack the tokenizer's BOS token, or its EOS token. A text may have spelled them out. */
bool tokens_lack_begin(const Tokenizer *tokenizer, Tokens tokens);
bool tokens_lack_end(const Tokenizer *tokenizer, Tokens tokens);
