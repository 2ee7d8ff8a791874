/* What a person watching a run is told as it goes. */
#pragma once

#include "core/log.h"
#include "data/sampler.h"
#include "models/training/metrics.h"

typedef struct {
    Log *log;
    const Sampler *sampler;
    Position *positions;
    int64_t *next_notice; /* for each source, the epoch that is next worth one */
    double seconds_per_token;
} Reporter;

/* What people are told that steps and speeds count. A classifier's one token is an image. */
static inline const char *counted_unit(const Vision *vision)
{
    return vision_classifies(vision) ? "images" : "tokens";
}

/* `step` steps have been trained already. */
Reporter reporter_create(Pool *pool, Log *log, const Sampler *sampler, int64_t step);

/* Updates the progress line. A milestone's line stays on the screen. */
void reporter_step(Reporter *reporter, const StepRecord *record, bool milestone);
