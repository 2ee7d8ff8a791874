/* Picks the next tokens of a pass with the `sample` kernel, so that the logits never leave the device. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "kernels/backend.h"
#include "models/inference/sampling/logits_processors.h"
#include "models/nn/model.h"

typedef struct {
    int32_t id;
    float bias;
} LogitBias;

/* Applied in this order, as in vLLM. A member that is 0 does nothing. */
typedef struct {
    const LogitBias *logit_bias;
    int64_t logit_bias_count;
    double repetition_penalty;                  /* on the prompt's tokens and the reply's */
    double frequency_penalty, presence_penalty; /* on the reply's */
    double temperature;                         /* 0 takes the likeliest token, and on a tie the lower id */
    double min_p;
    int64_t top_k;
    double top_p;
    uint64_t seed;
    const LogitsProcessors *processors; /* with the biases, before all else */
} SamplingParams;

/* Its id is NO_TOKEN if a logit is NaN or +inf, or no allowed token has a finite one. A log-probability may be -inf. */
typedef struct {
    TokenLogprob token;
    TokenLogprob top[MAX_TOP_LOGPROBS]; /* the likeliest first */
    int top_count;
} SamplerOutput;

/* What is wanted of one row of logits. */
typedef struct {
    const SamplingParams *params; /* NULL to score `token` in place of a draw */
    int32_t token;
    Tokens history; /* all that the draw follows */
    int64_t prompt_length;
    bool has_bitmask;   /* by what token_sampler_next_bitmask gave for this row */
    bool logprobs;      /* otherwise they are NaN */
    int top_logprobs;   /* these need `wants_logprobs` */
    bool is_last_token; /* the sequence has room for no further token */
} SamplerInput;

typedef struct TokenSampler TokenSampler;

/* The device's memory for passes of up to `rows` rows of logits. On a CPU that includes the host's. */
int64_t token_sampler_bytes(const Backend *backend, const Model *model, int64_t rows);

MUST_CHECK bool token_sampler_open(Pool *pool, Backend *backend, const Model *model, int64_t rows,
                                   TokenSampler **sampler, Error *error);

/* A pass begins, adds a query for each row of its logits in turn, and ends. All that runs on the compute stream. */
void token_sampler_begin(TokenSampler *sampler, Tensor logits);
void token_sampler_add(TokenSampler *sampler, SamplerInput query);
void token_sampler_end(TokenSampler *sampler);

/* A mask for the next query, in the kernel's layout, that allows no token yet. */
int32_t *token_sampler_next_bitmask(TokenSampler *sampler);

/* Once the compute stream has finished. */
SamplerOutput token_sampler_result(const TokenSampler *sampler, int64_t row);
