/* One of a request's replies, as the engine's thread makes it: its text, its stops and its log-probabilities. */
#pragma once

#include <pthread.h>

#include "launch/common/detokenizer.h"
#include "launch/serve/ask.h"
#include "models/inference/request.h"

typedef struct {
    Sample sample;  /* an echoed prompt's first token has no log-probability */
    int64_t offset; /* of its bytes in the text */
} Logged;

/* Its arrays only grow, and leave their old memory standing, so a copy can be read without a lock. */
typedef struct {
    Text text;            /* the echo and the reply, up to any stop */
    int64_t certain_size; /* of the text without an ending that may yet turn out to begin a stop */
    Tokens reply;
    Logged *logged; /* only if log-probabilities were asked for */
    int64_t logged_count;
    bool ended;
    Ending ending;
    Grant grant; /* why it failed, if that was for memory */
} Progress;

typedef struct {
    Call *call;
    const Ask *ask;
    Request request;
    int64_t echo_size;

    pthread_mutex_t *mutex; /* guards the rest, which the engine's thread changes */
    Progress progress;
    Detokenizer detokenizer;
    int64_t prompt_offset;
    double last_token_at;
    Pool pool;
} Choice;

/* Choice `index` counts through each prompt's in turn. It wakes the call when it ends, and at each token of a stream.
 */
void choice_prepare(Choice *choice, Call *call, const Ask *ask, int64_t index, pthread_mutex_t *mutex);

/* Once all of a call's choices show that they have ended, the engine's thread is done with it. */
Progress choice_progress(const Choice *choice);
