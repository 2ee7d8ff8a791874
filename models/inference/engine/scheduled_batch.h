/* An order is one pass over some tokens of several sequences, and over the exhibits that they need encoded. It lies in
 * a few pieces of memory, to be sent as they are. */
#pragma once

#include "data/encoder_input.h"
#include "data/tokenizers/tokenizer.h"
#include "models/inference/proofs/extension.h"

/* The tokens whose keys and values share a page of the cache. */
enum { KV_BLOCK_SIZE = 16 };

typedef struct {
    int64_t max_tokens, max_seqs, max_logits;
    int64_t max_model_len; /* the most keys of a sequence, and the most rows of an exhibit that it attends to */
    EncoderConfig encoder;
    int64_t max_encoder_rows; /* no fewer than any one exhibit has */
    int64_t steered_blocks;   /* 0 unless sequences may have helms. There is then room for as many states as logits */
} BatchLimits;

typedef struct {
    int32_t tokens, sequences, logits, kv_blocks, max_seq_len;
    int32_t encoder_inputs, encoder_rows, placeholders, max_encoder_input_rows;
    int32_t hidden_states;
    HelmCounts helms;
    int32_t is_last; /* no order follows */
} BatchCounts;

typedef struct {
    Segment *segments; /* the start of the memory */
    int32_t *positions, *slot_mapping;
    int32_t *spliced_rows, *placeholder_rows;
    char *content;
} EncoderBatch;

typedef struct {
    BatchLimits limits;
    BatchCounts *counts; /* the start of the memory */
    int32_t *input_ids, *positions, *slot_mapping, *logit_indices, *hidden_state_indices;
    Segment *segments, *cross_segments;
    int32_t *block_table; /* of one sequence after another; they come last, since most of their room stays unused */
    EncoderBatch encoder;
    HelmTables helms;
} ScheduledBatch;

ScheduledBatch scheduled_batch_create(Pool *pool, BatchLimits room);

/* The counts of an order that is full in every respect. */
BatchCounts batch_limits_max_counts(BatchLimits room);

enum { ORDER_PIECES = 5 };

typedef struct {
    void *start;
    int64_t bytes;
} OrderPiece;

/* As large as these counts make it, which may be empty. The first holds the order's own counts. */
OrderPiece order_piece(const ScheduledBatch *order, BatchCounts counts, int index);

/* The pages that a sequence has ahead of its tokens', for the exhibit that they attend to. */
int64_t kv_cache_cross_attention_blocks(BatchLimits room, EncoderInputs exhibits);

/* The rows of the cache that one sequence can need, and the longest context that so many are enough for. */
int64_t kv_cache_tokens_for_length(const EncoderConfig *encoder, int64_t context);
int64_t kv_cache_max_length(const EncoderConfig *encoder, int64_t cache_rows);

/* A run of one sequence's tokens. */
typedef struct {
    Tokens tokens;
    int64_t position;             /* of the first */
    const int32_t *block_table;   /* the sequence's own, from its start */
    int64_t num_outputs;          /* the logits that follow so many of the last tokens are wanted */
    EncoderInputs encoder_inputs; /* the whole sequence's */
    const Helm *helm;             /* with one, ids do not count and states are wanted in place of logits */
} SequenceChunk;

/* How many of a stretch's tokens can be added before the encoder's room runs out. Unless it is their first, it leaves
 * an exhibit that they would cut in two for the next order, since each of its parts would have all of it encoded. */
int64_t scheduled_batch_fit_encoder(const ScheduledBatch *order, SequenceChunk stretch);

/* An attended exhibit is encoded along with position 0, and a spliced one with any of its places. */
void scheduled_batch_add(ScheduledBatch *order, SequenceChunk stretch);
