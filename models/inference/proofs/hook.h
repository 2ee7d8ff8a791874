/* The forward hook of proofs. For a proof's rows, seeded noise replaces the embeddings, a Householder reflection
 * follows each layer, and seeds may choose the experts. All other rows keep their bits. */
#pragma once

#include "models/inference/proofs/extension.h"
#include "models/nn/pass.h"

typedef struct {
    ForwardHook hook;
    Tensor seeded_rows; /* one SeededRow in each row */
    Tensor reflectors;  /* [sets, a NoiseRow for each layer] */
    Tensor routes;      /* [sets, a seed for each layer] */
} ProofHook;

/* The layers that a proof goes through. It is 0 for a model that is not one stack of causal layers. */
int64_t proof_layer_count(const Model *model);

/* Uploads one batch's tables. */
ProofHook proof_hook_upload(Backend *backend, Arena *arena, const HelmTables *tables, HelmCounts counts,
                            int64_t layers);
