/* Encoder inputs: what a model's encoder reads beside the tokens. One is a prompt's ids (T5), or an image as rows of
 * features (ViT, LLaVA). */
#pragma once

#include "core/base.h"

/* How the encoder's rows reach the tokens. */
typedef enum {
    ENCODER_NONE,
    ENCODER_CROSS_ATTENTION, /* each document attends to its one encoder input */
    ENCODER_SPLICED,         /* the rows replace the embeddings of placeholder tokens */
} EncoderMode;

typedef struct {
    EncoderMode mode;
    int64_t feature_size;        /* the floats in a row; 0 if rows are token ids */
    int64_t rows_per_input;      /* 0 if inputs differ in length, which spliced ones may not */
    Range spliced_rows;          /* the rows of an input that replace a placeholder each */
    int32_t decoder_start_token; /* begins each document, where the encoder reads prompts */
} EncoderConfig;

typedef struct {
    int64_t rows;
    const int32_t *ids;         /* [rows] */
    const float *features;      /* [rows, feature_size], in place of ids */
    int64_t placeholder_offset; /* the index of its first placeholder token, if it is spliced */
    int64_t index;              /* in training, its index among the images of its source */
} EncoderInput;

/* The encoder inputs of one sequence: one for cross-attention, or any number of spliced ones in the order of their
 * placeholders. */
typedef struct {
    const EncoderInput *items;
    int count;
} EncoderInputs;

/* Whether a prompt goes to the encoder, and the tokens hold only what follows it. */
static inline bool encoder_reads_prompts(const EncoderConfig *encoder)
{
    return encoder->mode == ENCODER_CROSS_ATTENTION && !encoder->feature_size;
}

/* The placeholder tokens that a spliced input replaces. */
static inline Range encoder_input_placeholders(const EncoderConfig *encoder, const EncoderInput *input)
{
    return (Range){input->placeholder_offset, encoder->spliced_rows.count};
}

/* The size of one row of an input, which is an id or a vector of features. */
static inline int64_t encoder_row_bytes(const EncoderConfig *encoder)
{
    return encoder->feature_size ? encoder->feature_size * (int64_t)sizeof(float) : (int64_t)sizeof(int32_t);
}

static inline const void *encoder_input_content(const EncoderInput *input)
{
    return input->features ? (const void *)input->features : input->ids;
}
