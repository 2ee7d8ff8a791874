/* What a server that proves its compute has fixed at its start. */
#pragma once

#include "launch/common/inference/inference.h"
#include "models/inference/proofs/proof.h"

typedef struct {
    bool enabled, exclusive;
    StringList callback_prefixes;
    const char *codebook;
    double inference_share, callback_seconds; /* 0 for the defaults */
} ProofSettings;

typedef struct {
    ProofSettings settings;
    Codebook codebook;
    ProofModel prover;
    int64_t
        results_capacity; /* bytes for the results of jobs, and as many again, beside the quota, for unsent callbacks */
    json_t *server_info;  /* what results say of this server */
    json_t *versions;
} ProofService;

/* Checks the options, and on rank 0 gets the codebook. Without --poc it gives NULL. */
MUST_CHECK bool proof_service_open(const Session *session, ProofSettings settings, ProofService **proving,
                                   Error *error);

/* Refuses a model that cannot prove, and otherwise asks for what proofs need of the engine and of a budget. */
MUST_CHECK bool proof_service_configure(ProofService *proving, Inference *inference, EngineConfig *limits,
                                        Error *error);

/* On rank 0, once the model has its name and its layout. */
void proof_service_describe(ProofService *proving, const Inference *inference);
