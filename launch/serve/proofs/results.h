/* Keeps what a commission's proofs came to, and writes it as the protocol's results and callbacks. Each nonce's part is
 * kept as text, which takes a small share of the memory that a tree of JSON would. */
#pragma once

#include "core/buffer.h"
#include "launch/serve/proofs/request.h"

typedef struct {
    const ProofRequest *request;
    struct Entry *entries; /* for each of a list's nonces */
    Buffer texts;          /* a round's are its artifacts since the last callback, with commas between */
} ProofResults;

/* What a list's results count against the room for jobs, and the most that they come to as JSON. */
int64_t results_bytes(const ProofRequest *commission);
int64_t results_json_bytes(const ProofRequest *commission);

ProofResults results_open(const ProofRequest *commission);
void results_close(ProofResults *ledger);

/* A nonce that is never noted counts as one that could not be computed. */
void results_add(ProofResults *ledger, int64_t index, const Proof *proof);

/* Of a round, which then starts afresh. */
Text results_take_callback(Pool *pool, ProofResults *ledger);

typedef struct {
    Text result, callback;
} ProofReport;

/* Of a list. `about` is what the result says of the server, and the callback lies in `pool`. It fails if nothing could
 * be validated. */
MUST_CHECK bool results_report(Pool *result_pool, Pool *pool, const ProofResults *ledger, const char *id, json_t *about,
                               ProofReport *report, Error *error);
