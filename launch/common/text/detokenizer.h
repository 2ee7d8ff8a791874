/* Incremental detokenization with stop strings. It turns generated tokens into text as they come, and decides where the
 * output ends: at an EOS token, at one of the model's own stop_strings, which stays in the text, or at one of the
 * request's stops, which does not. */
#pragma once

#include "data/tokenizers/decode_stream.h"
#include "launch/common/inference/generation_config.h"

typedef struct {
    const Tokenizer *tokenizer; /* NULL gives no text */
    const GenerationConfig *config;
    bool starts_new_text; /* the output does not continue the prompt's text, as in a chat */
    bool ignore_eos;
    const StopString *stops;
    int64_t stop_count;
} DetokenizerSettings;

/* A special token, which adds no text. A stop may still match its name. */
typedef struct {
    int64_t offset; /* in the text */
    Text name;
} HiddenToken;

typedef struct {
    Pool *pool;
    DetokenizerSettings settings;
    Text text; /* it only grows (text_stream.h), until a stop cuts it */
    bool hit_stop;
    DecodeStream decoder;
    int32_t *stop_matches;        /* for each of the request's stops, the bytes matched so far */
    int32_t *stop_string_matches; /* the same for the model's stop_strings */
    HiddenToken *hidden;
    int64_t hidden_count;
} Detokenizer;

/* `prompt` is the tokens before the output. `echo` starts the text, and no stop is sought in it. */
Detokenizer detokenizer_create(Pool *pool, DetokenizerSettings settings, Tokens prompt, Text echo);

/* Adds the next token, and returns whether generation should continue. */
bool detokenizer_add(Detokenizer *detokenizer, int32_t id);

/* Adds what was held back for the next token to decide. A stop may yet cut the text here. */
void detokenizer_finish(Detokenizer *detokenizer);

/* Returns how much of the text is safe to stream, since no stop that completes later can cut it. */
int64_t detokenizer_safe_size(const Detokenizer *detokenizer);

/* Returns a token's bytes, or a special token's name. */
Text token_display_text(const Tokenizer *tokenizer, int32_t id);
