/* What a request for proofs asks for, read from its body. */
#pragma once

#include "launch/serve/http/request.h"
#include "models/inference/proofs/validation.h"

enum { MAX_QUEUED_NONCES = 100000 };

/* A nonce, and what another prover says of it. */
typedef struct {
    int64_t nonce;
    const char *vector;    /* in prefill */
    bool has_points;       /* in decode */
    const uint8_t *points; /* NULL if they are malformed */
} NonceClaim;

typedef struct {
    Pool pool; /* holds the rest */
    ProofChallenge challenge;
    int64_t block_height, node_id, node_count, batch_size;
    const char *callback_url; /* or NULL */
    bool is_exact;            /* this node's numerics */

    bool is_round;
    int64_t group_id, n_groups;

    /* Unless it is a round. */
    NonceClaim *nonces;
    int64_t nonce_count, listed_count; /* the second with the repeats that a validation drops */
    bool waits, validates, has_claims;
    bool prover_is_exact; /* as its artifacts say */
    StatTest test;
} ProofRequest;

/* The commission must be zeroed but for `is_round`. Its pool is the caller's to free, after a failure too. */
MUST_CHECK bool proof_request_parse(HttpRequest *request, json_t *body, ProofRequest *commission, Error *error);
