/* The parameters of a proof request. It asks either for a round, which proves one nonce after another until it is
 * stopped, or for a list of nonces to be proved or validated. */
#pragma once

#include "launch/serve/http/request.h"
#include "models/inference/proofs/validation.h"

enum {
    MAX_QUEUED_NONCES = 100000,
    MAX_BASE64_BYTES_PER_VALUE = 4, /* in a prefill artifact's vector */
};

/* A nonce, and what another prover claims for it, if anything. */
typedef struct {
    int64_t nonce;
    const char *vector;    /* the prefill scheme's claim, in base64; or NULL */
    bool has_points;       /* whether there is a claim of the decode scheme */
    const uint8_t *points; /* [max_tokens + 1] codebook indices; NULL if the claim is malformed */
} NonceClaim;

/* Members that are named like a field of the protocol hold that field. */
typedef struct {
    Pool pool; /* owns all that the members point to */
    ProofChallenge challenge;
    int64_t block_height, node_id, node_count, batch_size;
    const char *callback_url; /* or NULL */
    bool is_exact;            /* this server runs in exact numerics */
    bool is_round;

    /* These are for a round. */
    int64_t group_id, n_groups;

    /* These are for a list. */
    NonceClaim *nonces;
    int64_t nonce_count;
    int64_t listed_count; /* includes the repeated nonces that a validation drops */
    bool wait;
    bool is_validation;
    bool has_claims;      /* from `validation` or from `enforced_k_steps` */
    bool prover_is_exact; /* the artifacts say that they were made in exact numerics */
    StatTest stat_test;
} ProofRequest;

/* Validates the body. `params` must be zeroed but for `is_round`. The caller frees its pool, after a failure too. */
MUST_CHECK bool proof_request_parse(HttpRequest *request, json_t *body, ProofRequest *params, Error *error);
