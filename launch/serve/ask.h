/* What a request for completions asks for, read and checked. */
#pragma once

#include "launch/serve/prompts.h"
#include "models/inference/sampling.h"
#include "models/weights/companions.h"

typedef struct {
    bool is_chat;
    Prompts prompts;
    int64_t n;          /* choices for each prompt */
    int64_t max_tokens; /* -1 only in the defaults */
    Sampling sampling;
    Text *stops;
    int64_t stop_count;
    bool ignore_eos, echo, stream, include_usage, return_token_ids;
    bool logprobs;
    int64_t top_logprobs;
} Ask;

/* From the model's generation_config.json. */
MUST_CHECK bool ask_defaults(const Companions *companions, Ask *defaults, Error *error);

/* All of it lies in the call's pool. */
MUST_CHECK bool ask_read(Call *call, json_t *body, bool is_chat, Ask *ask, Error *error);
