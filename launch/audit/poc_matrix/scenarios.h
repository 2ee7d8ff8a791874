/* The scenarios of the acceptance matrix. Running one switches proofs and inference on and off at the prover, checks
 * that only what is on makes progress, and then has the sampled artifacts validated. */
#pragma once

#include "launch/audit/poc_matrix/callback_receiver.h"
#include "launch/audit/poc_matrix/inference_load.h"

enum { SCENARIO_COUNT = 19, MAX_PHASES = 4 };

/* Each phase says what is on in it: P for the prefill scheme, D for the decode scheme, and I for inference. */
typedef struct {
    const char *title;
    const char *phases[MAX_PHASES + 1]; /* ends with NULL */
} Scenario;

extern const Scenario scenarios[SCENARIO_COUNT];

/* What all scenarios share. */
typedef struct {
    Pool *pool; /* lasts as long as the receiver */
    const ProofNode *prover;
    const ProofNode *validator; /* or NULL */
    CallbackReceiver *receiver;
    ProbeResults idle_results; /* the prover's, from before any scenario */
    int64_t seq_len, max_tokens, nonces;
    double patience; /* seconds that a phase may take to show progress */
} MatrixSetup;

/* Runs a scenario, and returns a new reference to its row of the matrix, with the cells `self` and `cross`. */
json_t *scenario_run(const MatrixSetup *setup, int index);
