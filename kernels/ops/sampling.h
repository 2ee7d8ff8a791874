/* The arguments of the sampling kernel, which picks each row's next token and gives log-probabilities. It covers
 * penalties, logit bias, temperature, min-p, top-k and top-p. All of it is the same in both numerics. */
#pragma once

#include "core/tensor.h"

enum {
    MAX_TOP_LOGPROBS = 20,
    NO_TOKEN = -1,
    NO_MASK = -1,
    NOT_SEEN = -1,
    MASK_WORD_BITS = 32,
};

typedef struct {
    int32_t id;
    float logprob; /* the raw one, before any setting or mask: minus the token's training loss */
} TokenLogprob;

/* Holds the logit bias of one token, and what its penalties depend on. */
typedef struct {
    int32_t id;
    float bias;
    int32_t count; /* its occurrences in the reply: 0 if only the prompt has it, and NOT_SEEN if neither does */
    float logit;   /* scratch: the kernel saves the model's own logit here */
} LogitAdjustment;

/* These are one row's sampling parameters. They apply in this order, as in vLLM, after the mask and the logit
 * biases. */
typedef struct {
    double repetition_penalty; /* above 0 */
    double frequency_penalty, presence_penalty;
    double temperature; /* 0 is greedy */
    double min_p;
    int64_t top_k;  /* 0 is off */
    double top_p;   /* 0 and 1 are off */
    double uniform; /* the random number, in [0, 1) */

    int32_t first_adjustment, adjustment_count; /* their ids differ, and no other row shares them */
    int32_t mask_row;                           /* its row of the masks, or NO_MASK */
    int32_t forced_token;                       /* is scored instead of a sampled token; or NO_TOKEN */
    int32_t wants_logprobs;
    int32_t top_logprobs; /* needs `wants_logprobs`, and is at most the vocabulary's size */
} SampleSettings;

/* These are the widths of tensors that hold one such struct in each row. */
enum {
    TOKEN_LOGPROB_WORDS = sizeof(TokenLogprob) / sizeof(int32_t),
    LOGIT_ADJUSTMENT_WORDS = sizeof(LogitAdjustment) / sizeof(int32_t),
    SAMPLE_SETTINGS_INT64S = sizeof(SampleSettings) / sizeof(int64_t),
};

/* If two tokens have equal logits, the lower id counts as the likelier. A row gives NO_TOKEN if one of its logits is
 * NaN or +inf, or if no allowed token has a finite one. A row that neither samples nor wants log-probabilities is
 * not read. A log-probability that is not wanted, or is that of NO_TOKEN, is NaN. */
typedef struct {
    Tensor tokens;       /* [rows, TOKEN_LOGPROB_WORDS] int32, the output */
    Tensor top_logprobs; /* int32: each row starts with as many TokenLogprob as it wants, the likeliest first */
    Tensor logits;       /* [rows, vocab] fp32; they change while the kernel runs, and end as they began */
    Tensor settings;     /* [rows, SAMPLE_SETTINGS_INT64S] int64 */
    Tensor adjustments;  /* [adjustments, LOGIT_ADJUSTMENT_WORDS] int32 */
    Tensor masks;        /* int32: as in XGrammar and vLLM, bit i % 32 of word i / 32 allows token i */
    int64_t leaves;      /* the vocabulary's, so that log-probabilities have the bits of training */
} SampleArgs;
