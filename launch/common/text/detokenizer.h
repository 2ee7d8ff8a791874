/* Turns a reply's tokens into its text as they come, and decides where it ends: at an end token, at one of the model's
 * stop_strings, which stays in the text, or at a stop of the request's, which does not. */
#pragma once

#include "data/tokenizers/decode_stream.h"
#include "launch/common/inference/generation_config.h"

typedef struct {
    const Tokenizer *tokenizer; /* NULL gives no text */
    const GenerationConfig *config;
    bool starts_new_text; /* the reply is a text of its own, as in a chat, and does not continue the prompt's */
    bool ignore_eos;
    const StopString *stops;
    int64_t stop_count;
} DetokenizerSettings;

/* A token that adds no text, but that a stop may name. */
typedef struct {
    int64_t offset; /* in the text */
    Text name;
} HiddenToken;

typedef struct {
    Pool *pool;
    DetokenizerSettings settings;
    Text text; /* it only grows, as a transcript does, until a stop cuts it */
    bool hit_stop;
    DecodeStream decoder;
    int32_t *stop_matches, *stop_string_matches; /* for stop_string_search */
    HiddenToken *hidden;
    int64_t hidden_count;
} Detokenizer;

/* `prompt` is what the reply follows in its sequence. `echo` starts the text, and no stop is sought in it. */
Detokenizer detokenizer_create(Pool *pool, DetokenizerSettings settings, Tokens prompt, Text echo);

/* Gives whether the reply goes on. */
bool detokenizer_add(Detokenizer *detokenizer, int32_t id);

/* Adds what was held back for the next token to decide. A stop may yet cut the text here. */
void detokenizer_finish(Detokenizer *detokenizer);

/* The text's first so many bytes can be part of no stop that is still to be completed. */
int64_t detokenizer_safe_size(const Detokenizer *detokenizer);

/* A token's bytes, or a special token's name. */
Text token_display_text(const Tokenizer *tokenizer, int32_t id);
