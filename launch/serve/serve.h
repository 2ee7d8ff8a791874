/* minx-serve, an OpenAI-compatible server. The engine runs on every rank's main thread, and rank 0 serves HTTP from an
 * event loop on another thread.
 *
 * A chat request goes from http/server.c (the socket) through routes.c to openai/completion.c, which submits it to the
 * engine and sends its tokens back. proofs/ adds the routes of --poc. */
#pragma once

#include "launch/common/inference/generation_config.h"
#include "launch/common/protocol.h"
#include "launch/serve/http/access.h"
#include "launch/serve/proofs/service.h"

/* The command-line options, which main.c describes. */
typedef struct {
    InferenceSettings inference;
    const char *host, *served_model_name, *generation_override;
    AccessSettings access;
    int64_t port, max_queue, request_memory;
    EngineConfig engine;
    double client_timeout;
    ProofSettings proofs;
} ServeSettings;

/* Loads the model and serves it until a signal ends that. `untyped` points to the ServeSettings. */
MUST_CHECK bool serve(const Session *session, const void *untyped, Error *error);
