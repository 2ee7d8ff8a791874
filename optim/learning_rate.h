/* The learning rate within one stage: a linear warm-up, then a decay from the peak to the final rate. */
#pragma once

#include "core/fields.h"

typedef enum {
    DECAY_COSINE,
    DECAY_LINEAR,
    DECAY_CONSTANT,
} Decay;

typedef struct {
    double peak, final;
    int64_t warmup_steps;
    Decay decay;
    int64_t reference_batch; /* the batch size that the rates are meant for; 0 if they do not scale */
} LearningRate;

extern const Field learning_rate_fields[];

/* A plain number stands for a constant rate. */
MUST_CHECK bool learning_rate_read(const Node *node, LearningRate *rate, Error *error);

/* `step` counts from 1 within a stage of `steps`. */
double learning_rate_at(const LearningRate *rate, int64_t step, int64_t steps, int64_t batch_size);
