/* One of a request's replies, as the engine's thread makes it: its text, its stops and its log-probabilities. */
#pragma once

#include <pthread.h>

#include "launch/common/text/detokenizer.h"
#include "launch/serve/openai/completion_request.h"
#include "models/inference/engine/request.h"

typedef struct {
    SamplerOutput sample; /* an echoed prompt's first token has no log-probability */
    int64_t offset;       /* of its bytes in the text */
} LogprobEntry;

/* Its arrays only grow, and leave their old memory standing, so a copy can be read without a lock. */
typedef struct {
    Text text;           /* the echo and the reply, up to any stop */
    int64_t stable_size; /* of the text without an ending that may yet turn out to begin a stop */
    Tokens tokens;
    LogprobEntry *logprobs; /* only if log-probabilities were asked for */
    int64_t logprob_count;
    bool finished;
    FinishReason finish_reason;
    ReserveStatus grant; /* why it failed, if that was for memory */
} ChoiceOutput;

typedef struct {
    HttpRequest *http_request;
    const CompletionRequest *params;
    EngineRequest engine_request;
    int64_t echo_size;

    pthread_mutex_t *mutex; /* guards the rest, which the engine's thread changes */
    ChoiceOutput output;
    Detokenizer detokenizer;
    int64_t prompt_offset;
    double last_token_time;
    Pool pool;
} Choice;

/* Choice `index` counts through each prompt's in turn. It wakes the call when it ends, and at each token of a stream.
 */
void choice_init(Choice *choice, HttpRequest *request, const CompletionRequest *params, int64_t index,
                 pthread_mutex_t *mutex);

/* Once all of a call's choices show that they have ended, the engine's thread is done with it. */
ChoiceOutput choice_snapshot(const Choice *choice);
