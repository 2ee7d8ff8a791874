/* The logits processors of transformers, under their names in generation_config.json. They become a token bitmask and
 * biases for the sampling kernel. Each depends only on the sequence so far, and not on the layout or the load. */
#pragma once

#include "data/tokenizers/tokenizer.h"

/* The bias is added to the last token's logit whenever the sequence ends with all the others. */
typedef struct {
    Tokens tokens;
    float bias;
} SequenceBias;

/* All ids lie within the vocabulary. A member that is 0 does nothing. */
typedef struct {
    SequenceBias *sequence_biases;
    int64_t sequence_bias_count;
    Tokens *bad_words; /* none of them may be completed */
    int64_t bad_word_count;
    int64_t no_repeat_ngram_size;
    Tokens eos_tokens; /* banned until both minimum lengths are reached */
    int64_t min_length, min_new_tokens;
    Tokens forced_bos;            /* one of these follows a sequence's first token, whatever the members above say */
    Tokens forced_eos;            /* and one of these is the last token of a sequence that reaches its maximum length */
    Tokens suppress_tokens;       /* are always banned */
    Tokens begin_suppress_tokens; /* are banned as the output's first token */
} LogitsProcessors;

/* The sequence whose next token is about to be sampled. */
typedef struct {
    Tokens history; /* the prompt and the output so far */
    int64_t prompt_length;
    bool is_last_token; /* the sequence reaches its maximum length with this token */
} LogitsContext;

/* Whether they can ever ban a token. */
bool logits_processors_can_ban(const LogitsProcessors *processors);

/* Clears the bits of the banned tokens in a bitmask of `words` 32-bit words. */
void logits_processors_mask(const LogitsProcessors *processors, LogitsContext context, uint32_t *mask, int64_t words);

/* Whether the history ends with all of `sequence` but its last token. */
bool history_ends_with_prefix_of(Tokens history, Tokens sequence);
