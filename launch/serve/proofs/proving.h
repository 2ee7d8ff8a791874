/* What a server that proves its compute has fixed at its start. */
#pragma once

#include "launch/common/inference.h"
#include "models/inference/proofs/proof.h"

typedef struct {
    bool enabled, exclusive;
    Names callbacks;
    const char *codebook;
    double inference_share, callback_seconds; /* 0 for the defaults */
} ProofSettings;

typedef struct {
    ProofSettings settings;
    Codebook codebook;
    Prover prover;
    int64_t room;  /* bytes for the results of jobs, and as many again, beside the quota, for unsent callbacks */
    json_t *about; /* what results say of this server */
    json_t *versions;
} Proving;

/* Checks the options, and on rank 0 gets the codebook. Without --poc it gives NULL. */
MUST_CHECK bool proving_open(const Session *session, ProofSettings settings, Proving **proving, Error *error);

/* Refuses a model that cannot prove, and otherwise asks for what proofs need of the engine and of a budget. */
MUST_CHECK bool proving_adopt(Proving *proving, Inference *inference, EngineLimits *limits, Error *error);

/* On rank 0, once the model has its name and its layout. */
void proving_describe(Proving *proving, const Inference *inference);
