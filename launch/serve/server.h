/* What all requests share. Workers and the engine's thread read only what is fixed at the start, or atomic. */
#pragma once

#include "launch/common/prompt.h"
#include "launch/serve/access.h"
#include "launch/serve/ask.h"
#include "launch/serve/metrics.h"
#include "launch/serve/proofs/proving.h"
#include "launch/serve/workers.h"

struct Server {
    Inference inference;
    const ChatFormat *chat_format; /* NULL for the reason in `chat_refusal` */
    Error chat_refusal;
    const GenerationConfig *config;
    Engine *engine;
    int64_t context;
    int64_t capacity; /* sequences that may run or wait */
    Access access;
    Quota quota; /* of all calls */
    time_t started;
    Proving *proving; /* NULL without --poc, as is the bureau */

    struct event_base *loop;
    Http *http;
    Workers *workers;
    struct Bureau *bureau;
    Metrics metrics;
    _Atomic int64_t sequences; /* that the engine has */
    int64_t calls, calls_with_workers;
    bool draining;
    const char *abort_cause;
};

static inline const Tokenizer *server_tokenizer(const Server *server)
{
    return &server->inference.companions.tokenizer;
}

static inline void server_end_if_drained(Server *server)
{
    if (server->draining && !server->calls)
        event_base_loopbreak(server->loop);
}
