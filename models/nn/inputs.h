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
    KeyLayout keys; /* of self-attention */
    Tensor key_positions;
    Tensor cache_rows; /* in decoding: where each row's keys and values are kept */
} Strand;

/* See steering.h. */
typedef struct {
    Tensor steers;          /* one Steer a row */
    Tensor mirrors, routes; /* a row has a Noise, or a seed, for each block */
    Tensor state_rows;      /* the tokens whose state after the final norm is wanted */
} Steering;

typedef struct {
    Range sequences; /* in the step's batch */
    Strand tokens;
    Strand exhibits;     /* in decoding, only those that this pass needs encoded; often none */
    Tensor targets;      /* for a loss */
    uint64_t random_key; /* of the step */

    KeyLayout cross_keys;               /* for attention from the tokens to the exhibits */
    Tensor spliced_rows, splice_places; /* rows of the exhibits, and the token whose place each takes */

    Tensor logit_rows; /* in decoding: the tokens whose logits are wanted */
    Steering steering;
} Inputs;

/* Copies host indices to the device. They must stay untouched until the compute stream has finished. */
Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns);
KeyLayout inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                 int64_t most_keys);

typedef struct {
    Backend *backend;
    Arena *arena;
    Axis context;
    DType activation;
    int32_t *room; /* on the host: `inputs_room` for each of the sequences */
} Upload;

/* The most indices that are worked out for one sequence. */
int64_t inputs_room(BatchShape shape);

/* The ids or features, and the positions, of some sequences of `length` rows. */
Strand inputs_upload_strand(Upload upload, const void *content, const int32_t *positions, int64_t feature_width,
                            int64_t length, Range sequences);

/* While tracing, only the batch's shape is read, and room is taken for the most segments. */
Inputs inputs_upload(Upload upload, const Batch *batch, Range sequences);
