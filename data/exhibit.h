/* An exhibit is what a model's encoder reads beside the tokens: a text's ids, or an image as rows of numbers. */
#pragma once

#include "core/base.h"

/* How the encoder's rows reach the tokens. */
typedef enum {
    ENCODER_NONE,
    ENCODER_ATTENDED, /* by cross-attention, from a document to its one exhibit */
    ENCODER_SPLICED,  /* they take the places of some tokens' embeddings */
} EncoderUse;

typedef struct {
    EncoderUse use;
    int64_t feature_width; /* the numbers in a row; 0 if rows are ids */
    int64_t exhibit_rows;  /* 0 if exhibits differ in length, which spliced ones may not */
    Range spliced;         /* an exhibit's rows that take places, one token each */
    int32_t start_token;   /* with which a document that attends to ids begins */
} Encoder;

typedef struct {
    int64_t rows;
    const int32_t *ids;    /* [rows] */
    const float *features; /* or [rows][feature_width] */
    int64_t place;         /* if it is spliced, the first of its tokens */
    int64_t number;        /* in training, among its source's */
} Exhibit;

/* A sequence's: one that is attended, or any number that are spliced, in the order of their places. */
typedef struct {
    const Exhibit *items;
    int count;
} Exhibits;

/* Whether a prompt goes to the encoder, and the tokens hold only what follows it. */
static inline bool encoder_reads_prompts(const Encoder *encoder)
{
    return encoder->use == ENCODER_ATTENDED && !encoder->feature_width;
}

/* The tokens whose places a spliced exhibit takes. */
static inline Range exhibit_places(const Encoder *encoder, const Exhibit *exhibit)
{
    return (Range){exhibit->place, encoder->spliced.count};
}

/* Those of one row, as an id or as features. */
static inline int64_t encoder_row_bytes(const Encoder *encoder)
{
    return encoder->feature_width ? encoder->feature_width * (int64_t)sizeof(float) : (int64_t)sizeof(int32_t);
}

static inline const void *exhibit_content(const Exhibit *exhibit)
{
    return exhibit->features ? (const void *)exhibit->features : exhibit->ids;
}
