/* An exhibit is what a model's encoder reads beside the tokens: a text's ids, or an image as rows of numbers. */
#pragma once

#include "core/base.h"

/* How the encoder's rows reach the tokens. */
typedef enum {
    ENCODER_NONE,
    ENCODER_CROSS_ATTENTION, /* by cross-attention, from a document to its one exhibit */
    ENCODER_SPLICED,         /* they take the places of some tokens' embeddings */
} EncoderMode;

typedef struct {
    EncoderMode mode;
    int64_t feature_size;        /* the numbers in a row; 0 if rows are ids */
    int64_t rows_per_input;      /* 0 if exhibits differ in length, which spliced ones may not */
    Range spliced_rows;          /* an exhibit's rows that take places, one token each */
    int32_t decoder_start_token; /* with which a document that attends to ids begins */
} EncoderConfig;

typedef struct {
    int64_t rows;
    const int32_t *ids;         /* [rows] */
    const float *features;      /* or [rows][feature_width] */
    int64_t placeholder_offset; /* if it is spliced, the first of its tokens */
    int64_t index;              /* in training, among its source's */
} EncoderInput;

/* A sequence's: one that is attended, or any number that are spliced, in the order of their places. */
typedef struct {
    const EncoderInput *items;
    int count;
} EncoderInputs;

/* Whether a prompt goes to the encoder, and the tokens hold only what follows it. */
static inline bool encoder_reads_prompts(const EncoderConfig *encoder)
{
    return encoder->mode == ENCODER_CROSS_ATTENTION && !encoder->feature_size;
}

/* The tokens whose places a spliced exhibit takes. */
static inline Range encoder_input_placeholders(const EncoderConfig *encoder, const EncoderInput *exhibit)
{
    return (Range){exhibit->placeholder_offset, encoder->spliced_rows.count};
}

/* Those of one row, as an id or as features. */
static inline int64_t encoder_row_bytes(const EncoderConfig *encoder)
{
    return encoder->feature_size ? encoder->feature_size * (int64_t)sizeof(float) : (int64_t)sizeof(int32_t);
}

static inline const void *encoder_input_content(const EncoderInput *exhibit)
{
    return exhibit->features ? (const void *)exhibit->features : exhibit->ids;
}
