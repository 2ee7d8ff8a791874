/* Proofs of compute in minx-serve (--poc), by the protocol of Gonka's network. A prover runs the model on random
 * inputs, one for each integer nonce, and returns a summary of each result, an artifact. A validator recomputes some of
 * those nonces and compares.
 *
 * The rest of the server reaches proofs only through this file's four calls, in their order, and through routes.h. */
#pragma once

#include "launch/common/inference/inference.h"
#include "models/inference/proofs/proof.h"

typedef struct Server Server;

/* The command-line options. */
typedef struct {
    bool enabled, exclusive;
    StringList callback_prefixes;
    const char *codebook;
    double inference_share, callback_seconds; /* 0 for the defaults */
} ProofSettings;

typedef struct ProofService {
    ProofSettings settings;
    Codebook codebook;
    ProofModel model;
    /* Bytes for the results of all jobs. Unsent callbacks may take as many again, outside --request-memory. */
    int64_t results_capacity;
    json_t *server_info; /* the fields about this server that every result has */
    json_t *versions;    /* the response to GET /versions */
    struct ProofJobManager *jobs;
} ProofService;

/* Checks the options, and on rank 0 loads the codebook. Without --poc it leaves `*service` NULL. */
MUST_CHECK bool proof_service_open(const Session *session, ProofSettings settings, ProofService **service,
                                   Error *error);

/* Rejects a model that cannot prove, and adds what proofs need to the engine's config and to the memory plan. */
MUST_CHECK bool proof_service_configure(ProofService *service, Inference *inference, EngineConfig *config,
                                        Error *error);

/* Starts the job manager, on rank 0, once the server has its engine and its event loop. Free the pool only after the
 * engine has stopped. */
void proof_service_start(Pool *pool, ProofService *service, Server *server);

/* Cancels the rounds and the jobs for which no client waits, when the server begins to drain. */
void proof_service_stop(ProofService *service);
