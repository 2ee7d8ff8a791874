/* One nonce's proof of compute, in either scheme, as a request for the engine. */
#pragma once

#include "models/inference/engine/request.h"
#include "models/inference/proofs/codebook.h"

typedef enum {
    SCHEME_PREFILL,
    SCHEME_DECODE,
    SCHEME_COUNT,
} ProofScheme;

extern const char *const proof_scheme_names[];

/* What proofs need of the model that is served. */
typedef struct {
    int64_t hidden_size, layers;
    DType input_dtype; /* of the inputs */
    const Codebook *codebook;
} ProofModel;

/* The width is 0 for a model that cannot prove. `config` is its own. */
ProofModel proof_model_of(const Model *model, const Node *config, const Codebook *codebook);

/* What all the nonces of a round share, under the protocol's names. */
typedef struct {
    const ProofModel *model;
    ProofScheme scheme;
    const char *block_hash, *public_key;
    int64_t seq_len;
    int64_t k_dim;      /* no more than the model's width */
    int64_t max_tokens; /* 0 for prefill. For decode, the width must be at least the codebook's */
    bool stronger_rng, per_nonce_reflection;
    bool debug; /* keeps each step's vector */
} ProofChallenge;

/* Of the decode scheme. */
typedef struct {
    uint8_t point;
    float margin; /* by which it beat the claimed point */
} CodebookMatch;

typedef struct {
    Helm helm;
    EngineRequest request; /* the caller sets `on_end` and `context`, and submits it */
    const ProofChallenge *challenge;
    int64_t nonce;
    NoiseRow prompt_noise;
    const uint8_t *claimed_points;

    /* Once the request has ended by its length. */
    float *vectors;         /* the k_dim values of a prefill proof; or for debugging, CODEBOOK_WIDTH for each step */
    CodebookMatch *matches; /* for steps 0 to max_tokens */
} Proof;

/* The most that proof_create allocates. */
int64_t proof_bytes(const ProofChallenge *challenge);

/* `claimed` is NULL, or the points of another prover, which then seed the steps in place of this one's own. As all
 * inputs are known, such a proof runs as one prompt, and costs much less than making it did. */
Proof *proof_create(Pool *pool, const ProofChallenge *challenge, int64_t nonce, const uint8_t *claimed);
