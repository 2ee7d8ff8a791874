/* What a request for proofs asks for, read from its body. */
#pragma once

#include "launch/serve/call.h"
#include "models/inference/proofs/judgement.h"

enum { MOST_QUEUED_NONCES = 100000 };

/* A nonce, and what another prover says of it. */
typedef struct {
    int64_t nonce;
    const char *vector;    /* in prefill */
    bool has_points;       /* in decode */
    const uint8_t *points; /* NULL if they are malformed */
} Item;

typedef struct {
    Pool pool; /* holds the rest */
    Challenge challenge;
    int64_t block_height, node_id, node_count, batch_size;
    const char *url; /* or NULL */
    bool is_exact;   /* this node's numerics */

    bool is_round;
    int64_t group_id, n_groups;

    /* Unless it is a round. */
    Item *items;
    int64_t count, listed; /* the second with the repeats that a validation drops */
    bool waits, validates, has_claims;
    bool prover_is_exact; /* as its artifacts say */
    StatTest test;
} Commission;

/* The commission must be zeroed but for `is_round`. Its pool is the caller's to free, after a failure too. */
MUST_CHECK bool commission_read(Call *call, json_t *body, Commission *commission, Error *error);
