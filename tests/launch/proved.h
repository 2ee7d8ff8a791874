/* Servers that prove their compute, on a small MiniMax-M2. */
#pragma once

#include "tests/launch/served.h"

#define POW "/api/v1/pow"
#define POC "--poc --served-model-name m "

#define PREFILL "'seq_len': 21"
#define DECODE "'seq_len': 21, 'scheme': 'decode', 'max_tokens': 30"

/* Trains it into "prover". */
void prover_create(void);

/* A body for either route, from the members of `params` and any others, which may replace the usual ones. */
const char *proof_body(const char *params, const char *more);

/* "'nonces': [0, 1, ...]" */
const char *nonces_of(int count);

/* These wait, and must succeed. */
json_t *artifacts_of(const char *params, int count, const char *more);
json_t *verdict_of_artifacts(const char *params, json_t *artifacts, const char *test);

json_t *pow_get(const char *route);

/* Until a number in /status has come to `least`. */
json_t *status_await(const char *path, int64_t least);

void expect_detail(Response response, int status, const char *fragment);
