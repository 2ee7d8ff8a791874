/* One choice of a completion: its request to the engine, and the output that the engine's thread builds from each
 * sampled token by detokenizing, checking stop strings and recording logprobs. */
#pragma once

#include <pthread.h>

#include "launch/common/text/detokenizer.h"
#include "launch/serve/openai/completion_request.h"
#include "models/inference/engine/request.h"

typedef struct {
    SamplerOutput sample; /* the logprob is NaN for an echoed prompt's first token */
    int64_t offset;       /* where the token's bytes start in the text */
} LogprobEntry;

/* Its arrays only grow, and their old memory stays valid, so a copy of this struct can be read without the lock. */
typedef struct {
    Text text;              /* any echoed prompt, and then the generated text up to any stop string */
    int64_t stable_size;    /* bytes of the text that may be sent; the rest could be the start of a stop string */
    Tokens tokens;          /* the generated ones */
    LogprobEntry *logprobs; /* only if the request asks for them */
    int64_t logprob_count;
    bool finished;
    FinishReason finish_reason;
    ReserveStatus memory_status; /* anything but RESERVE_OK has ended the choice with FINISH_ERROR */
} ChoiceOutput;

typedef struct {
    HttpRequest *http_request;
    const CompletionRequest *params;
    EngineRequest engine_request;
    int64_t echo_size; /* bytes of the echoed prompt */

    pthread_mutex_t *mutex; /* guards the members below, which the engine's thread changes */
    ChoiceOutput output;
    Detokenizer detokenizer;
    int64_t prompt_offset;  /* where the next token of an echoed prompt starts in the text */
    double last_token_time; /* before the first token, the request's arrival */
    Pool pool;
} Choice;

/* Prepares choice `index % n` of prompt `index / n`, for engine_submit. The choice wakes the HTTP request when it
 * finishes, and in a stream at each token. */
void choice_init(Choice *choice, HttpRequest *request, const CompletionRequest *params, int64_t index,
                 pthread_mutex_t *mutex);

/* Returns a copy of the output so far. Once all of a request's choices show `finished`, the engine's thread no longer
 * touches the request. */
ChoiceOutput choice_snapshot(const Choice *choice);
