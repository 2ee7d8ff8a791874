/* One step's sequences, over all ranks, in host memory. */
#pragma once

#include "core/memory/pool.h"
#include "core/sha256.h"
#include "data/encoder_input.h"

typedef struct {
    int64_t batch_size, sequence_length;
    bool has_documents; /* a row may hold several, each from position 0 */
    EncoderConfig encoder;
    int64_t encoder_length; /* the rows that a sequence has for its exhibits, a multiple of theirs if that is fixed */
} BatchShape;

enum { NO_PLACEHOLDER = -1 };

/* A sequence's exhibits, one after another, each from position 0. Padding counts as one more, or where their length is
 * fixed as several. The nth document attends to the nth exhibit, and any further documents to the last. */
typedef struct {
    void *content;                /* [sequences][encoder_length] ids, or rows of features */
    int32_t *positions;           /* [sequences][encoder_length] */
    int32_t *placeholder_offsets; /* [sequences][batch_spliced_capacity]: each spliced exhibit's first token, or
                                     NO_PLACEHOLDER */
    int64_t *indices;             /* likewise, to say which each is */
} BatchEncoderInputs;

typedef struct {
    BatchShape shape;
    int32_t *input_ids, *targets, *positions; /* [sequences][length]; a target of IGNORE_INDEX is not counted */
    BatchEncoderInputs encoder_inputs;
    int *sources;         /* of each sequence */
    int32_t *lengths;     /* likewise, without its padding */
    uint64_t dropout_key; /* of the step, for dropout */
    bool is_partial;      /* this rank may have only its own rows, so it is told the count of targets */
    int64_t trained_tokens;
} Batch;

/* The spliced exhibits that a sequence has room for. */
static inline int64_t batch_spliced_capacity(BatchShape shape)
{
    if (shape.encoder.mode != ENCODER_SPLICED)
        return 0;
    ASSERT(shape.encoder.rows_per_input > 0);
    return shape.encoder_length / shape.encoder.rows_per_input;
}

Batch batch_create(Pool *pool, BatchShape shape);

/* What a rank needs for batches: the one in training, and the one that is read ahead. */
int64_t batch_bytes(BatchShape shape);

/* Tokens of a stream of documents. */
typedef struct {
    const int32_t *tokens;
    int64_t count;
    int32_t pad_token;
    const bool *ends_document; /* which tokens end a document; NULL if the documents see each other */
} TokenWindow;

/* Fills a row from the start of `window`: each token's target is the next. A short window is padded. */
void batch_fill_row(Batch *batch, int64_t row, TokenWindow window);

/* Sets a row's exhibits, which must fit, and pads them with zeros. */
void batch_fill_encoder_inputs(Batch *batch, int64_t row, EncoderInputs exhibits);

/* Moves on to a row's next document, or gives false at its padding. Start with no tokens at the row's first. */
MUST_CHECK bool batch_next_document(const Batch *batch, int64_t row, Range *document);

/* Likewise the next prompt among a row's exhibits, of which each document has one if the encoder reads them. */
Range batch_next_prompt(const Batch *batch, int64_t row, Range prompt);

/* Over all ranks' rows. */
int64_t batch_count_trained_tokens(const Batch *batch);
Digest batch_digest(const Batch *batch);
