/* One sequence that the engine is to continue. */
#pragma once

#include "data/exhibit.h"
#include "models/inference/helm.h"
#include "models/inference/sampling.h"

typedef enum {
    ENDING_STOPPED,   /* by `on_token` */
    ENDING_LENGTH,    /* at `max_tokens`, or where the context ends */
    ENDING_CANCELLED, /* by engine_cancel */
    ENDING_FAILED,    /* the logits were not finite, a mask allowed no token, or a helm gave up */
} Ending;

typedef struct Request Request;

/* The caller owns it and all that it points to, and changes nothing from engine_submit until `on_end`. */
struct Request {
    Tokens prompt;      /* at least one id, all within the vocabulary, and no more than the engine's context */
    int64_t max_tokens; /* may be 0 */
    Sampling sampling;
    bool wants_logprobs; /* otherwise a sample's log-probability is NaN */
    int top_logprobs;    /* these need `wants_logprobs` */
    bool scores_prompt;
    uint64_t cache_salt; /* pages of the KV cache are shared only among requests that have the same */

    /* Called on the engine's thread, so they must be quick. If the prompt is scored, its tokens after the first come
     * before the reply's. Giving false ends the request; the engine knows no end token. */
    bool (*on_token)(Request *request, const Sample *sample, bool of_prompt);
    /* Called once, after which the engine touches the request no more. */
    void (*on_end)(Request *request, Ending ending);
    void *context;

    /* For a model with an encoder. An attended one may have as many rows as the engine's context; the prompt is then
     * what the decoder starts with. The places of spliced ones lie within the prompt. */
    Exhibits exhibits;

    /* With a helm the prompt has only a count, `on_token` is not called, and `max_tokens` counts the states that are
     * read from the prompt's last position on. It must be at least 1, and all that is fed must fit the context. */
    Helm *helm;

    /* Optional. Called on the engine's thread before each draw, once `on_token` has had the reply so far. The mask
     * comes as zeros, a word for every 32 tokens, and setting bit i % 32 of word i / 32 allows token i, as in XGrammar
     * and vLLM. Giving false allows every token. Log-probabilities stay those of the model itself. */
    bool (*fill_mask)(Request *request, int32_t *mask);

    /* The engine's. */
    int64_t cached_tokens; /* of the prompt, that were found in the cache; set before either callback */
    _Atomic bool cancelled;
    Request *next;
};
