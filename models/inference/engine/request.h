/* A request asks the engine to continue one prompt, and receives the generated tokens through callbacks. */
#pragma once

#include "data/encoder_input.h"
#include "models/inference/engine/extension.h"
#include "models/inference/sampling/sampler.h"

typedef enum {
    FINISH_STOP,   /* `on_token` returned false */
    FINISH_LENGTH, /* it reached `max_tokens`, or the engine's `max_model_len` */
    FINISH_ABORT,  /* engine_abort was called */
    FINISH_ERROR,  /* the logits were not finite, the bitmask allowed no token, or `on_hidden_state` returned false */
} FinishReason;

/* priority.h says how the two classes share the engine. */
typedef enum {
    PRIORITY_INTERACTIVE,
    PRIORITY_BACKGROUND,
    PRIORITY_CLASS_COUNT,
} PriorityClass;

typedef struct EngineRequest EngineRequest;

/* The caller owns the request and all that it points to, and changes nothing from engine_submit until `on_finish`. */
struct EngineRequest {
    Tokens prompt;      /* from 1 to `max_model_len` ids, all within the vocabulary */
    int64_t max_tokens; /* may be 0 */
    SamplingParams sampling;
    bool logprobs;        /* without it, every log-probability is NaN */
    bool prompt_logprobs; /* the prompt's tokens after the first go to `on_token` too, before the generated ones */
    int top_logprobs;     /* needs `logprobs` */
    uint64_t cache_salt;  /* only requests with the same salt share KV blocks through the prefix cache */
    PriorityClass priority;

    /* The callbacks run inside engine_step, so they must be quick. The engine knows no EOS token and no stop string:
     * `on_token` finishes the request by returning false. */
    bool (*on_token)(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token);
    /* It is called once, and afterwards the engine never touches the request again. */
    void (*on_finish)(EngineRequest *request, FinishReason reason);
    void *context;

    /* These are for a model with an encoder. With cross-attention there is one input, of up to `max_model_len` rows,
     * and the prompt is what the decoder starts from. The placeholders of spliced inputs lie within the prompt. */
    EncoderInputs encoder_inputs;

    /* Optional, for an engine with an extension (extension.h). The prompt then has a count but no ids, and `on_token`
     * is never called. `max_tokens` counts the hidden states from the prompt's last position on. It must be at least 1,
     * and all the positions must fit into `max_model_len`. */
    CustomInput *custom_input;

    /* Optional, for structured outputs. It is called before each token is sampled, once `on_token` has had all earlier
     * ones. The bitmask comes zeroed, and setting bit i % 32 of word i / 32 allows token i, as in XGrammar and vLLM.
     * Returning false allows every token. Log-probabilities stay those of the model itself. */
    bool (*fill_token_bitmask)(EngineRequest *request, int32_t *bitmask);

    /* The engine sets the rest. */
    int64_t num_cached_tokens; /* prompt tokens that the prefix cache had; it is set before any callback */
    _Atomic bool aborted;
    EngineRequest *next;
};
