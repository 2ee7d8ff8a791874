/* A scheduled batch is the input of one forward pass: a chunk of tokens from each of several sequences, flattened into
 * one axis, and the encoder inputs that those chunks need. A chunk is part of a prompt (prefill) or one token (decode).
 * The batch lies in a few host buffers, which the driver sends to the other ranks as they are. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "kernels/ops.h"
#include "models/inference/engine/extension.h"
#include "models/inference/engine/kv_cache.h"
#include "models/inference/peer.h"

/* The capacity of a batch, which the plan chooses. */
typedef struct {
    int64_t max_tokens;
    int64_t max_seqs;
    int64_t max_logits;    /* rows of logits; with an extension, there is room for as many hidden states too */
    int64_t max_model_len; /* the longest sequence, and the longest encoder input for cross-attention */
    EncoderConfig encoder;
    int64_t max_encoder_rows;         /* at least the rows of any one encoder input */
    const EngineExtension *extension; /* or NULL */
} BatchLimits;

/* How much of a batch is filled. */
typedef struct {
    int32_t tokens, sequences, logits;
    int32_t kv_blocks; /* the entries of all block tables together */
    int32_t max_seq_len;
    int32_t copied_slots;

    int32_t encoder_inputs, encoder_rows, placeholders, max_encoder_input_rows;

    int32_t custom_tokens; /* the tokens of requests with a custom input */
    int32_t hidden_states;
    int32_t extension_rows[EXTENSION_TABLES];

    /* By these the driver tells the other ranks what to do. */
    int32_t engine_state; /* an EngineState */
    int32_t is_step;      /* some data-parallel rank has tokens, so all run the model, even on an empty batch */
} BatchCounts;

/* Returns how many positions of a batch have an output: a sampled token, or a hidden state. */
static inline int64_t batch_counts_outputs(BatchCounts counts)
{
    return (int64_t)counts.logits + counts.hidden_states;
}

/* The inputs that the encoder must run on in this batch. There are often none. */
typedef struct {
    Segment *segments;         /* [encoder inputs]; the buffer starts here */
    int32_t *positions;        /* [encoder rows] */
    int32_t *slot_mapping;     /* [encoder rows], for the keys and values of cross-attention */
    int32_t *spliced_rows;     /* [placeholders]: rows of the encoder's output */
    int32_t *placeholder_rows; /* [placeholders]: the token whose embedding each replaces */
    char *content;             /* [encoder rows], of ids or features */
} EncoderBatch;

typedef struct {
    BatchLimits limits;
    BatchCounts *counts;           /* the first buffer starts here */
    Segment *segments;             /* [sequences], for self-attention */
    Segment *cross_segments;       /* [sequences], for cross-attention */
    int32_t *input_ids;            /* [tokens] */
    int32_t *positions;            /* [tokens] */
    int32_t *slot_mapping;         /* [tokens]: the slot of the KV cache that takes each token's keys and values */
    int32_t *logit_indices;        /* [logits]: the tokens whose logits are wanted */
    int32_t *hidden_state_indices; /* [hidden states]: the tokens whose hidden states are wanted */
    /* The block tables of all sequences, one after another. They end the buffer, since they are seldom full. */
    int32_t *block_table;
    /* [copied slots]: once a layer has stored the batch's keys and values, it copies these slots of the KV cache. */
    int32_t *copy_sources, *copy_destinations;
    EncoderBatch encoder;
    ExtensionTables extension_tables;
} ScheduledBatch;

ScheduledBatch scheduled_batch_create(Pool *pool, BatchLimits limits);

/* Returns the counts of a batch that is full in every respect. */
BatchCounts batch_limits_max_counts(BatchLimits limits);

/* Consecutive tokens of one sequence. */
typedef struct {
    Tokens tokens;
    int64_t position;                /* of the first token */
    const int32_t *block_table;      /* the whole sequence's */
    int64_t num_outputs;             /* logits are wanted for this many of the last tokens */
    EncoderInputs encoder_inputs;    /* the whole sequence's */
    const CustomInput *custom_input; /* if set, the ids are ignored and the outputs are hidden states */
} SequenceChunk;

/* Returns how many of the chunk's tokens can be added within the encoder's capacity. It also stops short of an image
 * whose placeholders the chunk would split, since each part would have the whole image encoded. A chunk that starts at
 * or within such an image does split it. */
int64_t scheduled_batch_fit_encoder(const ScheduledBatch *batch, SequenceChunk chunk);

/* Appends a chunk, which must fit. The encoder input for cross-attention is encoded along with position 0, and a
 * spliced input along with any of its placeholders. */
void scheduled_batch_add(ScheduledBatch *batch, SequenceChunk chunk);

/* Has the first `slots` slots of one KV block copied to another. This batch may be the one that fills them. There is
 * room for all but one slot of a block for each sequence. */
void scheduled_batch_copy_slots(ScheduledBatch *batch, int32_t from_block, int32_t to_block, int32_t slots);

enum { BATCH_BUFFERS = 4 + EXTENSION_TABLES };

/* Returns the part of a buffer that `counts` fill, which may be empty. Buffer 0 starts with the batch's own counts. */
HostBuffer scheduled_batch_buffer(const ScheduledBatch *batch, BatchCounts counts, int index);
