/* One step's sequences, over all ranks, in host memory. */
#pragma once

#include "core/pool.h"
#include "core/sha256.h"

typedef struct {
    int64_t sequences, length;
    bool has_documents; /* a row may hold several, each from position 0 */
    /* Beside its ids a sequence may bring rows of numbers, such as the patches of an image. */
    int64_t feature_length, feature_width;
} BatchShape;

typedef struct {
    BatchShape shape;
    int32_t *ids, *targets, *positions; /* [sequences][length]; a target of IGNORED_TARGET is not counted */
    float *features;                    /* [sequences][feature_length][feature_width] */
    int *sources;                       /* of each sequence */
    uint64_t random_key;                /* of the step, for dropout */
    bool is_partial;                    /* this rank may have only its own rows, so it is told the count of targets */
    int64_t known_targets;
} Batch;

Batch batch_create(Pool *pool, BatchShape shape);

/* What a rank needs for batches: the one in training, and the one that is read ahead. */
int64_t batch_bytes(BatchShape shape);

/* Tokens of a stream of documents. */
typedef struct {
    const int32_t *tokens;
    int64_t count;
    int32_t end_token;
    bool separates; /* the documents do not see each other */
} Window;

/* Fills a row from the start of `window`: each token's target is the next. A short window is padded. */
void batch_fill_row(Batch *batch, int64_t row, Window window);

/* Over all ranks' rows. */
int64_t batch_count_targets(const Batch *batch);
Digest batch_digest(const Batch *batch);
