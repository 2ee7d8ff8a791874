/* One sequence that the engine is to continue. */
#pragma once

#include "data/encoder_input.h"
#include "models/inference/proofs/extension.h"
#include "models/inference/sampling/sampler.h"

typedef enum {
    FINISH_STOP,   /* by `on_token` */
    FINISH_LENGTH, /* at `max_tokens`, or where the context ends */
    FINISH_ABORT,  /* by engine_abort */
    FINISH_ERROR,  /* the logits were not finite, a mask allowed no token, or a helm gave up */
} FinishReason;

typedef struct EngineRequest EngineRequest;

/* The caller owns it and all that it points to, and changes nothing from engine_submit until `on_end`. */
struct EngineRequest {
    Tokens prompt;      /* at least one id, all within the vocabulary, and no more than the engine's context */
    int64_t max_tokens; /* may be 0 */
    SamplingParams sampling;
    bool logprobs;    /* otherwise a sample's log-probability is NaN */
    int top_logprobs; /* these need `wants_logprobs` */
    bool prompt_logprobs;
    uint64_t cache_salt; /* pages of the KV cache are shared only among requests that have the same */

    /* Called on the engine's thread, so they must be quick. If the prompt is scored, its tokens after the first come
     * before the reply's. Giving false ends the request; the engine knows no end token. */
    bool (*on_token)(EngineRequest *request, const SamplerOutput *sample, bool of_prompt);
    /* Called once, after which the engine touches the request no more. */
    void (*on_finish)(EngineRequest *request, FinishReason ending);
    void *context;

    /* For a model with an encoder. An attended one may have as many rows as the engine's context; the prompt is then
     * what the decoder starts with. The places of spliced ones lie within the prompt. */
    EncoderInputs encoder_inputs;

    /* With a helm the prompt has only a count, `on_token` is not called, and `max_tokens` counts the states that are
     * read from the prompt's last position on. It must be at least 1, and all that is fed must fit the context. */
    Helm *helm;

    /* Optional. Called on the engine's thread before each draw, once `on_token` has had the reply so far. The mask
     * comes as zeros, a word for every 32 tokens, and setting bit i % 32 of word i / 32 allows token i, as in XGrammar
     * and vLLM. Giving false allows every token. Log-probabilities stay those of the model itself. */
    bool (*fill_token_bitmask)(EngineRequest *request, int32_t *mask);

    /* The engine's. */
    int64_t num_cached_tokens; /* of the prompt, that were found in the cache; set before either callback */
    _Atomic bool aborted;
    EngineRequest *next;
};
