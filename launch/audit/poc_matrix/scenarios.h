/* The scenarios of the acceptance matrix, and the playing of one. */
#pragma once

#include "launch/audit/poc_matrix/callback_receiver.h"
#include "launch/audit/poc_matrix/inference_load.h"

/* Each phase says what is on in it: P for the prefill scheme, D for the decode scheme, and I for inference. */
typedef struct {
    const char *title;
    const char *phases[5]; /* ends with NULL */
} Scenario;

enum { SCENARIO_COUNT = 19 };

extern const Scenario scenarios[SCENARIO_COUNT];

typedef struct {
    Pool *pool;                          /* lasts as long as the inbox */
    const ProofNode *prover, *validator; /* the second may be NULL */
    CallbackReceiver *inbox;
    ProbeResults idle; /* the prover's */
    int64_t seq_len, max_tokens, nonces;
    double patience; /* seconds that a phase may take to show progress */
} MatrixSetup;

/* A new object with the cells `self` and `cross`. */
json_t *scenario_run(const MatrixSetup *stage, int index);
