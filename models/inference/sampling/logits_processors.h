/* What transformers' logits processors do to a draw, as a mask and biases for the sampling kernel. Each is a function
 * of the sequence so far, and so of neither the layout nor the load. */
#pragma once

#include "data/tokenizers/tokenizer.h"

/* The last token's logit gains the bias wherever the others have just come. */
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
    Tokens eos_tokens; /* banned until both of the next two are reached */
    int64_t min_length, min_new_tokens;
    Tokens forced_bos; /* one of them follows a sequence's first token, whatever the members above say */
    Tokens forced_eos; /* and one of these takes its last place */
    Tokens suppress_tokens;
    Tokens begin_suppress_tokens;
} LogitsProcessors;

/* Where a draw stands. */
typedef struct {
    Tokens history; /* all that it follows */
    int64_t prompt_length;
    bool is_last_token; /* that the sequence has room for */
} LogitsContext;

/* Whether they ever forbid a token. */
bool logits_processors_can_ban(const LogitsProcessors *processors);

/* Clears the bits of the tokens that may not be drawn, in a mask of the kernel's layout. */
void logits_processors_mask(const LogitsProcessors *processors, LogitsContext draw, uint32_t *mask, int64_t words);

/* Whether the history ends with all of `sequence` but its last token. */
bool history_ends_with_prefix_of(Tokens history, Tokens sequence);
