/* The lr scheduler. Within one curriculum stage the learning rate has a linear warm-up, and then a cosine or linear
 * decay from the peak to the final rate, or stays constant. It has no state: the lr is a function of the step. */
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
    int64_t reference_batch; /* if not 0, the lr is scaled linearly by batch_size / reference_batch */
    double warmup_ratio;     /* the share of the steps that lr_schedule_resolve makes into `warmup_steps`; or 0 */
    const Node *warmup_ratio_node;
} LrSchedule;

extern const Field lr_schedule_fields[];

/* Reads a recipe's `learning_rate`. A plain number stands for a constant lr. */
MUST_CHECK bool lr_schedule_read(const Node *node, LrSchedule *schedule, Error *error);

/* Call this once the stage's steps are known. */
void lr_schedule_resolve(LrSchedule *schedule, int64_t steps);

/* Returns the lr of `step`, which counts from 1 within a curriculum stage of `steps`. */
double lr_schedule_at(const LrSchedule *schedule, int64_t step, int64_t steps, int64_t batch_size);
