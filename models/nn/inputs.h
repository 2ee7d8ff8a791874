/* What one forward pass reads from the outside, on the device: a row for each token and for each row of the exhibits,
 * and the segments that they form. */
#pragma once

#include "data/batch.h"
#include "parallel/mesh.h"

/* The rows that a unit works on. Ids, features and positions hold this context rank's share of each sequence. Attention
 * sees all of it. */
typedef struct {
    int64_t length;       /* of a whole sequence */
    Tensor ids, features; /* one or the other */
    Tensor positions;
    AttentionMetadata attention; /* of self-attention */
    Tensor all_positions;
    Tensor slot_mapping; /* in decoding: where each row's keys and values are kept */
} TokenInputs;

/* See steering.h. */
typedef struct {
    Tensor steers;          /* one Steer a row */
    Tensor mirrors, routes; /* a row has a Noise, or a seed, for each block */
    Tensor state_rows;      /* the tokens whose state after the final norm is wanted */
} Steering;

typedef struct {
    Range sequences; /* in the step's batch */
    TokenInputs tokens;
    TokenInputs encoder; /* in decoding, only those that this pass needs encoded; often none */
    Tensor targets;      /* for a loss */
    uint64_t rng_key;    /* of the step */

    AttentionMetadata cross_attention;     /* for attention from the tokens to the exhibits */
    Tensor spliced_rows, placeholder_rows; /* rows of the exhibits, and the token whose place each takes */

    Tensor logit_indices; /* in decoding: the tokens whose logits are wanted */
    Steering steering;
} Inputs;

/* Copies host indices to the device. They must stay untouched until the compute stream has finished. */
Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns);
AttentionMetadata inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                         int64_t most_keys);

typedef struct {
    Backend *backend;
    Arena *arena;
    Axis context;
    DType activation_dtype;
    int32_t *scratch; /* on the host: `inputs_scratch_count` for each of the sequences */
} InputUploader;

/* The most indices that are worked out for one sequence. */
int64_t inputs_scratch_count(BatchShape shape);

/* The ids or features, and the positions, of some sequences of `length` rows. */
TokenInputs inputs_upload_tokens(InputUploader upload, const void *content, const int32_t *positions,
                                 int64_t feature_width, int64_t length, Range sequences);

/* While tracing, only the batch's shape is read, and room is taken for the most segments. */
Inputs inputs_upload(InputUploader upload, const Batch *batch, Range sequences);
