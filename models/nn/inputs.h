/* What one forward pass reads from the outside, on the device: a row for each token, and the segments that they form.
 */
#pragma once

#include "data/batch.h"
#include "parallel/mesh.h"

/* Ids, positions, targets and features hold this context rank's share of each sequence. Attention sees all of it. */
typedef struct {
    Range sequences; /* in the step's batch */
    int64_t length;  /* of a whole sequence */
    Tensor ids, positions;
    Tensor targets; /* for a loss */
    KeyLayout keys; /* of self-attention */
    Tensor key_positions;
    uint64_t random_key; /* of the step */

    Tensor features;        /* rows of numbers that come with each sequence, if any */
    KeyLayout feature_keys; /* for attention from the tokens to those rows */

    Tensor cache_rows; /* in decoding: where each token's keys and values are kept */
    Tensor logit_rows; /* in decoding: the tokens whose logits are wanted */
} Inputs;

/* Copies host indices to the device. They must stay untouched until the compute stream has finished. */
Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns);
KeyLayout inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                 int64_t most_keys);

/* The most segments that one sequence can need. */
int64_t inputs_most_segments(BatchShape shape);

typedef struct {
    Backend *backend;
    Arena *arena;
    Axis context;
    DType activation;
    Segment *segments; /* host room for those of the sequences */
} Upload;

/* While tracing, only the batch's shape is read, and room is taken for the most segments. */
Inputs inputs_upload(Upload upload, const Batch *batch, Range sequences);
