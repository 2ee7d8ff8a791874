/* The state that all requests share. minx-serve has three kinds of thread: the event loop, which does all I/O; workers,
 * which parse and tokenize; and the engine's. The last two read only what is fixed at start-up, or atomic. */
#pragma once

#include "launch/common/text/prompt.h"
#include "launch/serve/http/access.h"
#include "launch/serve/http/server.h"
#include "launch/serve/metrics.h"

struct Server {
    /* These are fixed at start-up. */
    Inference inference;
    const ChatFormat *chat_format; /* NULL if the model cannot chat, for the reason in `chat_error` */
    Error chat_error;
    const GenerationConfig *generation_config;
    Engine *engine;
    int64_t max_model_len;
    int64_t max_sequences; /* running and waiting together */
    AccessPolicy access;
    time_t start_time;
    struct ProofService *proofs; /* NULL without --poc */
    struct event_base *loop;
    HttpServer *http;
    WorkerPool *workers;

    /* These change as requests come and go. */
    Quota quota; /* --request-memory, less what the connections take */
    ServerMetrics metrics;
    _Atomic int64_t sequences; /* submitted to the engine, and not finished */
    int64_t open_requests, requests_on_workers;
    const char *pause_error; /* while it is set, completions end with status 503 and this JSON */
    bool draining;           /* a graceful shutdown has begun */
    const char *abort_cause; /* why open requests were ended, or NULL */
};

static inline const Tokenizer *server_tokenizer(const Server *server)
{
    return &server->inference.assets.tokenizer;
}

/* Ends the event loop if a graceful shutdown has no request left to wait for. */
static inline void server_end_if_drained(Server *server)
{
    if (server->draining && !server->open_requests)
        event_base_loopbreak(server->loop);
}
