/* Turns a request's `prompt` or `messages` into token ids. Messages go through the chat template first. */
#pragma once

#include "data/encoder_input.h"
#include "launch/serve/openai/json_body.h"

typedef struct {
    Tokens tokens;
    Text text;                    /* for `echo`; empty in a chat */
    EncoderInputs encoder_inputs; /* the images of a chat */
    int64_t max_tokens;           /* of each output; the caller sets it */
} Prompt;

typedef struct {
    Prompt *items;
    int64_t count;
} Prompts;

typedef struct {
    bool is_chat;
    bool add_special_tokens, add_generation_prompt;
} PromptSettings;

/* The fields of either kind of prompt, which fill PromptSettings. A route lists one table among its own. */
extern const Field text_prompt_fields[], chat_prompt_fields[];

PromptSettings prompt_settings_default(const Server *server, bool is_chat);

/* A chat gives one prompt. Otherwise `prompt` is a text, a list of ids, or a list of either. Ids get no special tokens.
 */
MUST_CHECK bool prompts_parse(HttpRequest *request, json_t *body, PromptSettings settings, Prompts *prompts,
                              Error *error);
