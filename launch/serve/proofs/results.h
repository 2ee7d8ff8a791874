/* Collects a job's artifacts and verdicts, and writes them as the protocol's results and callbacks. Each nonce's JSON
 * is kept as text, which takes a small part of the memory that jansson's tree would. */
#pragma once

#include "core/buffer.h"
#include "launch/serve/proofs/request.h"

typedef struct {
    const ProofRequest *request;
    struct NonceResult *nonces; /* one for each nonce of a list */
    /* The nonces' JSON. A round has here its artifacts since the last callback, separated by commas. */
    Buffer fragments;
} ProofResults;

/* Returns what a list's results count against the service's `results_capacity`. */
int64_t results_bytes(const ProofRequest *request);

/* Returns an upper bound on their size as JSON. */
int64_t results_json_bytes(const ProofRequest *request);

ProofResults results_open(const ProofRequest *request);
void results_close(ProofResults *results);

/* Adds the proof of the job's nonce at `index`. A nonce that is never added counts as excluded. */
void results_add(ProofResults *results, int64_t index, const Proof *proof);

/* Returns a round's next callback, and forgets the artifacts in it. */
Text results_take_callback(Pool *pool, ProofResults *results);

typedef struct {
    Text result;
    Text callback; /* empty if none is due */
} ProofReport;

/* Writes a list's result into `result_pool`, with the members of `server_info`, and its callback into `callback_pool`.
 * It fails for a validation in which no nonce could be scored. */
MUST_CHECK bool results_report(Pool *result_pool, Pool *callback_pool, const ProofResults *results, const char *id,
                               json_t *server_info, ProofReport *report, Error *error);
