/* The parameters of a completion or chat completion request: its prompts, sampling parameters and output options. */
#pragma once

#include "launch/common/inference/generation_config.h"
#include "launch/serve/openai/prompts.h"

/* Members that are named like a field of OpenAI's or vLLM's API hold that field. */
typedef struct {
    bool is_chat;
    Prompts prompts;
    int64_t n;          /* choices for each prompt */
    int64_t max_tokens; /* as it was given, or LENGTH_UNSET; each prompt has the limit that results */
    SamplingParams sampling;
    bool is_seeded;      /* otherwise `sampling` has a random seed */
    uint64_t cache_salt; /* a hash of all that identifies the client, for the prefix cache */
    bool starts_message; /* the output is a new chat message, and does not continue the prompt's text */
    StopString *stops;
    int64_t stop_count;
    bool ignore_eos, echo, stream, include_usage, continuous_usage_stats, return_token_ids;
    bool logprobs;
    int64_t top_logprobs;
} CompletionRequest;

/* Validates the body, and tokenizes its prompts. Everything is allocated in the HTTP request's pool. */
MUST_CHECK bool completion_request_parse(HttpRequest *request, json_t *body, bool is_chat, CompletionRequest *params,
                                         Error *error);
