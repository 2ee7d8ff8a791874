/* The batch of one training step, in host memory. Each sequence is a row. The shape is that of the global batch, but a
 * rank holds only its own rows, and the functions here count a `row` from the first of those. */
#pragma once

#include "core/memory/pool.h"
#include "data/encoder_input.h"

typedef struct {
    int64_t batch_size, sequence_length;
    bool has_documents; /* a row may hold several documents, each from position 0 */
    bool is_weighted;   /* each target has its own weight in the loss, as in DPO and GRPO; there is no dropout */
    EncoderConfig encoder;
    int64_t encoder_length; /* a sequence's capacity for encoder rows; a multiple of rows_per_input */
} BatchShape;

enum { NO_PLACEHOLDER = -1 };

/* Each sequence's encoder inputs lie one after another, each from position 0. Padding counts as one more input, or as
 * several where their length is fixed. The nth document attends to the nth input, and any further documents to the
 * last. */
typedef struct {
    void *content;                /* [rows, encoder_length] ids, or rows of features */
    int32_t *positions;           /* [rows, encoder_length] */
    int32_t *placeholder_offsets; /* [rows, spliced capacity]: first tokens, then NO_PLACEHOLDER */
    int64_t *indices;             /* [rows, spliced capacity]: each input's index in its source */
} BatchEncoderInputs;

typedef struct {
    BatchShape shape;
    Range rows; /* those of the global batch that the arrays hold */
    /* [rows, sequence_length]. The loss mask is in the targets: IGNORE_INDEX is not trained on. */
    int32_t *input_ids, *targets, *positions;
    float *loss_weights; /* [rows, sequence_length], in a weighted batch */
    BatchEncoderInputs encoder_inputs;
    int *sources;           /* [rows]: the index of each row's data source */
    int32_t *lengths;       /* [rows]: each row's length without its padding */
    uint64_t dropout_key;   /* the step's random key */
    int64_t trained_tokens; /* in the global batch; needed only if `rows` are not all of it */
} Batch;

/* How many spliced encoder inputs one sequence can hold. */
static inline int64_t batch_spliced_capacity(BatchShape shape)
{
    if (shape.encoder.mode != ENCODER_SPLICED)
        return 0;
    ASSERT(shape.encoder.rows_per_input > 0);
    return shape.encoder_length / shape.encoder.rows_per_input;
}

/* Returns where some sequences of the global batch lie among the rows that this one holds. */
static inline Range batch_local_rows(const Batch *batch, Range sequences)
{
    return (Range){sequences.first - batch->rows.first, sequences.count};
}

/* These allocate all rows of a batch, or only some. */
Batch batch_create(Pool *pool, BatchShape shape);
Batch batch_create_rows(Pool *pool, BatchShape shape, Range rows);

/* The host memory that a rank needs for its rows of two batches: the one in training, and the one that is prefetched.
 */
int64_t batch_bytes(BatchShape shape, int64_t rows);

/* A span of a stream of concatenated documents. */
typedef struct {
    const int32_t *tokens;
    int64_t count;
    int32_t pad_token;
    const bool *ends_document; /* [count]; NULL if attention crosses documents */
} TokenWindow;

/* Fills a row from the start of `window`: each token's target is the next. A short window is padded. */
void batch_fill_row(Batch *batch, int64_t row, TokenWindow window);

/* Sets a row's encoder inputs, which must fit, and pads them with zeros. */
void batch_fill_encoder_inputs(Batch *batch, int64_t row, EncoderInputs inputs);

/* Advances `document` to the row's next one, or returns false at the padding. Start with an empty range at the row's
 * first token. */
MUST_CHECK bool batch_next_document(const Batch *batch, int64_t row, Range *document);

/* Returns the prompt after `prompt` among a row's encoder inputs. Where the encoder reads prompts, each document has
 * one. */
Range batch_next_prompt(const Batch *batch, int64_t row, Range prompt);

/* These count the targets that enter the loss: in the rows that the batch holds, or in the global batch. */
int64_t batch_count_local_trained_tokens(const Batch *batch);
int64_t batch_count_trained_tokens(const Batch *batch);
