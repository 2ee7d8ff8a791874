/* Serves a model until a signal ends it. The engine runs on every rank's main thread, and HTTP on another of rank 0. */
#pragma once

#include "launch/common/inference/generation_config.h"
#include "launch/common/protocol.h"
#include "launch/serve/http/access.h"
#include "launch/serve/proofs/service.h"

typedef struct {
    InferenceSettings inference;
    const char *host, *served_model_name, *generation_override;
    AccessSettings access;
    int64_t port, max_queue, request_memory;
    EngineConfig limits;
    double client_timeout;
    ProofSettings proofs;
} ServeSettings;

MUST_CHECK bool serve(const Session *session, const void *untyped, Error *error);
