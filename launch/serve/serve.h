/* Serves a model until a signal ends it. The engine runs on every rank's main thread, and HTTP on another of rank 0. */
#pragma once

#include "launch/common/generation_config.h"
#include "launch/common/protocol.h"
#include "launch/serve/access.h"
#include "launch/serve/proofs/proving.h"

typedef struct {
    InferenceSettings inference;
    const char *host, *name, *generation_override;
    AccessSettings access;
    int64_t port, queue, request_memory;
    EngineLimits limits;
    double client_timeout;
    ProofSettings proofs;
} ServeSettings;

MUST_CHECK bool serve(const Session *session, const void *untyped, Error *error);
