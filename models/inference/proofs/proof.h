/* One nonce's proof of compute, by the protocol of Gonka's network, as a background request for the engine. The model
 * runs on noise that the nonce seeds, and the proof is a summary of its final hidden states. */
#pragma once

#include "models/inference/engine/request.h"
#include "models/inference/proofs/codebook.h"
#include "models/inference/proofs/extension.h"

typedef enum {
    SCHEME_PREFILL, /* one prompt of noise gives a short unit vector */
    SCHEME_DECODE,  /* each further step gives a codebook point, which seeds the next step's noise */
    SCHEME_COUNT,
} ProofScheme;

extern const char *const proof_scheme_names[];

/* Returns the layers that a proof goes through. It is 0 for a model that is not one stack of causal layers. */
int64_t proof_layer_count(const Model *model);

/* What proofs need to know of the model that is served. */
typedef struct {
    int64_t hidden_size, layers;
    DType input_dtype; /* the noise is rounded to the dtype that the model's config names */
    const Codebook *codebook;
    EngineExtension extension; /* the engine's config must point to this */
} ProofModel;

/* `config` is the model's own. For a model that cannot prove, `hidden_size` is 0. */
ProofModel proof_model_of(const Model *model, const Node *config, const Codebook *codebook);

/* What all the nonces of a round share, under the protocol's names. */
typedef struct {
    const ProofModel *model;
    ProofScheme scheme;
    const char *block_hash, *public_key;
    int64_t seq_len;    /* of the prompt */
    int64_t k_dim;      /* the length of a prefill proof's vector, at most the hidden size */
    int64_t max_tokens; /* the decode steps, which need a hidden size of at least CODEBOOK_WIDTH; 0 for prefill */
    bool stronger_rng, per_nonce_reflection;
    bool debug; /* keeps each decode step's vector */
} ProofChallenge;

/* The result of one step of the decode scheme. */
typedef struct {
    uint8_t point; /* the nearest in the codebook */
    float margin;  /* by which its score beat that of the claimed point */
} CodebookMatch;

typedef struct {
    SeededInput input;
    EngineRequest request; /* the caller sets `on_finish` and `context`, and submits it */
    const ProofChallenge *challenge;
    int64_t nonce;
    NoiseRow prompt_noise;
    const uint8_t *claimed_points;

    /* These are complete once the request has finished with FINISH_LENGTH. */
    float *vectors;         /* [k_dim] for prefill; for decode with `debug`, [steps, CODEBOOK_WIDTH] */
    CodebookMatch *matches; /* for the steps from 0 to `max_tokens` */
} Proof;

/* Returns the most that proof_create allocates. */
int64_t proof_bytes(const ProofChallenge *challenge);

/* `claimed_points` is NULL to make a proof. To validate one, it has the other prover's points, which then seed the
 * steps in place of this one's own. All inputs are then known beforehand, so the proof runs as one prefill, and costs
 * much less than making it did. */
Proof *proof_create(Pool *pool, const ProofChallenge *challenge, int64_t nonce, const uint8_t *claimed_points);
