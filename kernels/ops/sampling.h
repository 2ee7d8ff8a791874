/* The arguments of the kernel that picks each row's next token. All are the same in both numerics. */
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
    float logprob; /* under the model itself, before any setting or mask: minus the token's training loss */
} TokenLogprob;

/* What changes one token's logit. */
typedef struct {
    int32_t id;
    float bias;
    int32_t count; /* in the reply: 0 if only the prompt has it, and NOT_SEEN if neither does */
    float logit;   /* the kernel keeps the model's own here */
} LogitAdjustment;

/* They apply in this order, as in vLLM, after the mask and the biases. */
typedef struct {
    double repetition_penalty; /* above 0 */
    double frequency_penalty, presence_penalty;
    double temperature; /* 0 takes the likeliest token */
    double min_p;
    int64_t top_k;  /* 0 is off */
    double top_p;   /* 0 and 1 are off */
    double uniform; /* the random number, in [0, 1) */

    int32_t first_adjustment, adjustment_count; /* of distinct ids, and shared with no other row */
    int32_t mask_row;                           /* its row of the masks, or NO_MASK */
    int32_t forced_token;                       /* to be scored in place of a draw, or NO_TOKEN */
    int32_t wants_logprobs;
    int32_t top_logprobs; /* these need `wants_logprobs`, and are no more than the vocabulary */
} SampleSettings;

enum {
    TOKEN_LOGPROB_WORDS = sizeof(TokenLogprob) / sizeof(int32_t),
    LOGIT_ADJUSTMENT_WORDS = sizeof(LogitAdjustment) / sizeof(int32_t),
    SAMPLE_SETTINGS_INT64S = sizeof(SampleSettings) / sizeof(int64_t),
};

/* Of two tokens with equal logits, the lower id counts as the likelier. A row gives NO_TOKEN if one of its logits is
 * NaN or +inf, or if no token that it may draw has a finite one; a row that neither draws nor wants log-probabilities
 * is not read. A log-probability that is not wanted, or is that of NO_TOKEN, is NaN. */
typedef struct {
    Tensor tokens;       /* a Scored for each row */
    Tensor top_logprobs; /* each row starts with as many Scored as it wants, the likeliest first */
    Tensor logits;       /* floats, which change while the kernel runs and end as they began */
    Tensor settings;     /* a SampleSettings for each row, as int64 */
    Tensor adjustments;  /* one Adjustment a row */
    Tensor masks;        /* as in XGrammar and vLLM, bit i % 32 of word i / 32 is set if token i is allowed */
    int64_t leaves;      /* of the vocabulary */
} SampleArgs;
