/* What one forward pass reads, on the device: token ids, positions, targets, encoder inputs and attention metadata.
 * All sequences of a micro-batch are flattened into one axis of tokens. */
#pragma once

#include "data/batch.h"
#include "models/nn/context_metadata.h"
#include "models/nn/hook.h"

/* The inputs of one stack, the decoder or the encoder. Under context parallelism the ids, features and positions hold
 * only this rank's part of each sequence, while `attention` describes whole sequences. */
typedef struct {
    int64_t length;   /* of a whole sequence */
    Tensor ids;       /* [tokens, 1] */
    Tensor features;  /* [tokens, feature size], in place of ids, such as an image's patches */
    Tensor positions; /* [tokens, 1], from 0 in each document */
    AttentionMetadata attention;
    ContextMetadata context;
    Tensor slot_mapping; /* in inference: [tokens, 1], the row of the KV cache that takes each token */
    /* In inference: [copied slots, 1], rows of the KV cache that are then copied, for sequences that share a prompt. */
    Tensor copy_sources, copy_destinations;
} TokenInputs;

typedef struct {
    Range sequences; /* within the step's batch */
    TokenInputs tokens;
    TokenInputs encoder; /* in inference, only the inputs that this step must encode, which are often none */
    Tensor targets;      /* [tokens, 1]; those outside the loss mask are IGNORE_INDEX */
    uint64_t rng_key;    /* the step's, for dropout */

    /* A weighted batch has these. */
    Tensor loss_weights; /* [tokens, 1] fp32 */
    Tensor logprobs;     /* [tokens, 1] fp32, where the LM head puts the targets' log-probabilities */

    /* The encoder's rows reach the tokens by cross-attention, or else are spliced in. */
    AttentionMetadata cross_attention;
    ContextMetadata cross_context;
    Tensor spliced_rows;     /* [spliced, 1]: rows of the encoder's output */
    Tensor placeholder_rows; /* [spliced, 1]: the token whose embedding each replaces */

    /* These are for inference. */
    Tensor logit_indices;        /* the tokens whose logits are wanted */
    Tensor hidden_state_indices; /* the tokens whose hidden states after the final norm are wanted */
    const ForwardHook *hook;     /* or NULL */
} Inputs;

/* These copy host arrays to the device. The arrays must stay untouched until the compute stream has finished. */
Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns);
AttentionMetadata inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                         int64_t max_keys);

typedef struct InputUploader {
    Backend *backend;
    Arena *arena;
    Axis context;
    DType activation_dtype;
    int32_t *scratch; /* on the host: `inputs_scratch_count` integers for each sequence */
} InputUploader;

/* The most integers of attention metadata and splice indices that one sequence can need. */
int64_t inputs_scratch_count(BatchShape shape, Axis context);

/* Takes some of the uploader's scratch, or returns NULL while tracing. */
int32_t *inputs_scratch_alloc(InputUploader *uploader, int64_t count);

/* Uploads the ids, or with a `feature_size` the features, and the positions of some sequences of `length` rows. */
TokenInputs inputs_upload_tokens(InputUploader uploader, const void *content, const int32_t *positions,
                                 int64_t feature_size, int64_t length, Range sequences);

/* Uploads a micro-batch for training or evaluation. A trace reads only the batch's shape, and allocates for the
 * greatest possible number of documents. */
Inputs inputs_upload(InputUploader uploader, const Batch *batch, Range sequences);
