/* POST /v1/completions and /v1/chat/completions: submits a request's choices to the engine, and sends their outputs to
 * the client, whole or as a stream. */
#pragma once

#include "launch/serve/openai/choice_json.h"

/* The state of such a request. It lives in the HTTP request's pool. */
typedef struct {
    CompletionRequest params;
    const char *id;
    time_t created;
    int64_t choice_count;
    Choice *choices;       /* [prompts, n] */
    StreamCursor *cursors; /* one for each choice */
    int64_t roles_sent;    /* choices of a streamed chat whose first chunk, which names the role, has been written */
    bool stream_done;      /* [DONE] has been written */
    pthread_mutex_t mutex; /* guards the outputs of all choices */
} Completion;

bool text_completion_handle(HttpRequest *request, json_t *body, Error *error);
bool chat_completion_handle(HttpRequest *request, json_t *body, Error *error);
