/* The learning rate within one stage: a linear warm-up, then a decay from the peak to the final rate. */
#pragma once

#include "core/config/fields.h"

typedef enum {
    LR_DECAY_COSINE,
    LR_DECAY_LINEAR,
    LR_DECAY_CONSTANT,
} LrDecay;

typedef struct {
    double peak, final;
    int64_t warmup_steps;
    LrDecay decay;
    int64_t reference_batch; /* the batch size that the rates are meant for; 0 if they do not scale */
} LrSchedule;

extern const Field lr_schedule_fields[];

/* A plain number stands for a constant rate. */
MUST_CHECK bool lr_schedule_read(const Node *node, LrSchedule *rate, Error *error);

/* `step` counts from 1 within a stage of `steps`. */
double lr_schedule_at(const LrSchedule *rate, int64_t step, int64_t steps, int64_t batch_size);
