/* What a request for completions asks for, read and checked. */
#pragma once

#include "launch/common/inference/generation_config.h"
#include "launch/serve/openai/prompts.h"

typedef struct {
    bool is_chat;
    Prompts prompts;
    int64_t n;          /* choices for each prompt */
    int64_t max_tokens; /* or LENGTH_UNSET; each prompt has what follows from it */
    SamplingParams sampling;
    bool is_seeded;
    uint64_t cache_salt; /* from all that tells one client from another */
    bool starts_message; /* the reply is a message of its own */
    StopString *stops;
    int64_t stop_count;
    bool ignore_eos, echo, stream, include_usage, continuous_usage, return_token_ids;
    bool logprobs;
    int64_t top_logprobs;
} CompletionRequest;

/* All of it lies in the call's pool. */
MUST_CHECK bool completion_request_parse(HttpRequest *request, json_t *body, bool is_chat, CompletionRequest *params,
                                         Error *error);
