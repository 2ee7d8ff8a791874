/* The scenarios of the acceptance matrix, and the playing of one. */
#pragma once

#include "launch/audit/poc_matrix/inbox.h"
#include "launch/audit/poc_matrix/talker.h"

/* Each phase says what is on in it: P for the prefill scheme, D for the decode scheme, and I for inference. */
typedef struct {
    const char *title;
    const char *phases[5]; /* ends with NULL */
} Scenario;

enum { SCENARIO_COUNT = 19 };

extern const Scenario scenarios[SCENARIO_COUNT];

typedef struct {
    Pool *pool;                       /* lasts as long as the inbox */
    const Member *prover, *validator; /* the second may be NULL */
    Inbox *inbox;
    Answers idle; /* the prover's */
    int64_t seq_len, max_tokens, nonces;
    double patience; /* seconds that a phase may take to show progress */
} Stage;

/* A new object with the cells `self` and `cross`. */
json_t *scenario_play(const Stage *stage, int index);
