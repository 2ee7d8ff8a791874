/* What all requests share. Workers and the engine's thread read only what is fixed at the start, or atomic. */
#pragma once

#include "launch/common/text/prompt.h"
#include "launch/serve/http/access.h"
#include "launch/serve/http/worker_pool.h"
#include "launch/serve/metrics.h"
#include "launch/serve/openai/completion_request.h"
#include "launch/serve/proofs/service.h"

struct Server {
    Inference inference;
    const ChatFormat *chat_format; /* NULL for the reason in `chat_refusal` */
    Error chat_error;
    const GenerationConfig *generation_config;
    Engine *engine;
    int64_t max_model_len;
    int64_t max_sequences; /* sequences that may run or wait */
    AccessPolicy access;
    Quota quota; /* of all calls */
    time_t start_time;
    ProofService *proofs; /* NULL without --poc, as is the bureau */

    struct event_base *loop;
    HttpServer *http;
    WorkerPool *workers;
    struct ProofJobManager *job_manager;
    ServerMetrics metrics;
    _Atomic int64_t sequences; /* that the engine has */
    int64_t open_requests, requests_on_workers;
    bool draining;
    const char *abort_cause;
};

static inline const Tokenizer *server_tokenizer(const Server *server)
{
    return &server->inference.assets.tokenizer;
}

static inline void server_end_if_drained(Server *server)
{
    if (server->draining && !server->open_requests)
        event_base_loopbreak(server->loop);
}
