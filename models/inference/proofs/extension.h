/* The engine extension for proofs of compute (engine/extension.h). For a proof's rows, seeded noise replaces the
 * embeddings, a Householder reflection follows each layer, and seeds may force the routing of MoE layers. All other
 * rows keep their bits. Only seeds are sent to the ranks, and each device generates the noise itself. */
#pragma once

#include "kernels/ops.h"
#include "models/inference/engine/extension.h"

/* The custom input of one request. */
typedef struct SeededInput SeededInput;

struct SeededInput {
    CustomInput base;
    const uint32_t *reflector_seeds; /* [layers] */
    const uint32_t *route_seeds;     /* [layers], or NULL for the model's own routing */

    /* Sets the `step` of a position's row, and its `input` except for `out_row`. */
    void (*seed_row)(const SeededInput *input, int64_t position, SeededRow *row);
};

typedef enum {
    PROOF_TABLE_ROWS,       /* [tokens of proofs], a SeededRow each */
    PROOF_TABLE_REFLECTORS, /* [sets, layers] of NoiseRow; requests with the same seeds share a set */
    PROOF_TABLE_ROUTES,     /* [chunks with forced routing, layers] of seeds */
} ProofTable;

/* Returns the extension for a decoder of so many layers. Every custom input that it meets must be a SeededInput. */
EngineExtension proof_extension_create(int64_t layers);
