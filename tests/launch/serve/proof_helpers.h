/* Helpers for the tests of minx-serve --poc. JSON is written with ' in place of ". */
#pragma once

#include "tests/launch/support/test_server.h"

#define PROOF_ROUTES "/api/v1/pow"
#define PROOF_OPTIONS "--poc --served-model-name m "

/* The members of `params` for each scheme. A decode proof has a point for its prompt, and one for each step. */
#define PREFILL_PARAMS "'seq_len': 21"
#define DECODE_PARAMS "'seq_len': 21, 'scheme': 'decode', 'max_tokens': 30"
enum { DECODE_POINTS = 31, DEFAULT_K_DIM = 12 };

/* Trains a small MiniMax-M2 into the folder "prover". */
void proof_model_create(void);

/* Returns a body for /generate or /init/generate. `params` has the members of that object, and `extra` has further
 * members of the body, which may replace the usual ones. */
const char *proof_body(const char *params, const char *extra);

/* Returns "'nonces': [0, 1, ...]". */
const char *nonces_member(int count);

/* Proves the first `count` nonces, and returns their artifacts. */
json_t *artifacts_generate(const char *params, int count, const char *extra);

/* Has the server validate artifacts, and returns its result. `stat_test` has the members of that object. */
json_t *artifacts_validate(const char *params, json_t *artifacts, const char *stat_test);

/* Sends a GET that must succeed, to a route under PROOF_ROUTES. */
json_t *proof_get(const char *route);

/* Polls /status until the number at a dotted path has reached `min`, and returns that status. */
json_t *proof_status_await(const char *path, int64_t min);

/* Expects an error in the protocol's shape, whose `detail` contains `fragment`. */
void expect_proof_error(ClientResponse response, int status, const char *fragment);
