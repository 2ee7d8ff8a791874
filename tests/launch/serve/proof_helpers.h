/* Servers that prove their compute, on a small MiniMax-M2. */
#pragma once

#include "tests/launch/support/test_server.h"

#define PROOF_ROUTES "/api/v1/pow"
#define PROOF_OPTIONS "--poc --served-model-name m "

#define PREFILL_PARAMS "'seq_len': 21"
#define DECODE_PARAMS "'seq_len': 21, 'scheme': 'decode', 'max_tokens': 30"

/* Trains it into "prover". */
void proof_model_create(void);

/* A body for either route, from the members of `params` and any others, which may replace the usual ones. */
const char *proof_body(const char *params, const char *more);

/* "'nonces': [0, 1, ...]" */
const char *nonces_member(int count);

/* These wait, and must succeed. */
json_t *artifacts_generate(const char *params, int count, const char *more);
json_t *artifacts_validate(const char *params, json_t *artifacts, const char *test);

json_t *proof_get(const char *route);

/* Until a number in /status has come to `least`. */
json_t *proof_status_await(const char *path, int64_t least);

void expect_proof_error(ClientResponse response, int status, const char *fragment);
