/* Picks the next token from logits on the host, with the same bits on every machine. */
#pragma once

#include "data/tokenizer.h"
#include "models/nn/model.h"

enum { MOST_TOP_LOGPROBS = 20 };

typedef struct {
    int32_t id;
    float added;
} LogitBias;

/* Applied in this order, as in vLLM. A member that is 0 does nothing. */
typedef struct {
    const LogitBias *biases;
    int64_t bias_count;
    double repetition_penalty;                  /* on the prompt's tokens and the reply's */
    double frequency_penalty, presence_penalty; /* on the reply's */
    double temperature;                         /* 0 takes the likeliest token, and on a tie the lower id */
    double min_p;
    int64_t top_k;
    double top_p;
    uint64_t seed;
} Sampling;

typedef struct {
    int32_t id;
    float logprob; /* under the model itself, before any of the above: minus the token's training loss */
} Scored;

typedef struct {
    Scored token;
    Scored top[MOST_TOP_LOGPROBS]; /* the likeliest first */
    int top_count;
} Sample;

/* One thread's room to work in. */
typedef struct Drawer Drawer;

Drawer *drawer_create(Pool *pool, const Model *model);

/* The token that follows `history`, of which the first `prompt_count` are the prompt. It is -1 if a logit is NaN or the
 * largest is not finite. */
int32_t sampling_draw(Drawer *drawer, const Sampling *sampling, const float *logits, Tokens history,
                      int64_t prompt_count);

/* Its log-probability is NaN in the same cases, and may be minus infinity. */
Sample sampling_score(Drawer *drawer, const float *logits, int32_t id, int top_count);
