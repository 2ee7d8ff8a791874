/* The prompts of a request, from its `prompt` or its `messages`. */
#pragma once

#include "data/encoder_input.h"
#include "launch/serve/openai/json_body.h"

enum { MAX_PROMPTS = 1024 };

typedef struct {
    Tokens tokens;
    Text text; /* as it is echoed */
    EncoderInputs encoder_inputs;
    int64_t max_tokens; /* of a reply to it; the caller's to set */
} Prompt;

typedef struct {
    Prompt *items;
    int64_t count;
} Prompts;

/* The fields that these two read, to be listed among a route's. */
extern const Field prompt_fields[], message_fields[];

typedef struct {
    bool add_special_tokens, add_generation_prompt;
} PromptSettings;

PromptSettings prompt_settings_default(const Server *server, bool is_chat);

/* A text, a list of ids, or a list of either. Nothing is added to ids. */
MUST_CHECK bool prompts_from_text(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts,
                                  Error *error);

/* Gives one, without text. */
MUST_CHECK bool prompts_from_chat(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts,
                                  Error *error);
